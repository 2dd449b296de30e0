"""An unpickler that builds data only.

A pickle can call any function that it names, and set attributes on anything it holds. Here a name resolves to one
of our few builders or to an inert record, and state is kept as data instead of being applied.
"""

import math
import pickle
import types
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from edge_export.checkpoints.bounds import Scales, check_growth
from edge_export.record import Record


class _ElementType:
    """A NumPy dtype, rebuilt from its code alone: a pickled dtype's flags can pass bytes off as pointers."""

    def __init__(self, code: str, *flags: object) -> None:
        self.dtype = np.dtype(str.__str__(code))

    def decode(self, data: bytes) -> NDArray[Any]:
        return np.frombuffer(data, self.dtype) if self.dtype.itemsize else np.zeros(1, self.dtype)


def _fill(array: NDArray[Any], shape: tuple[int, ...], element: _ElementType, fortran: bool, data: Any) -> None:
    if isinstance(data, list) and len(data) != math.prod(_numbers(shape)):
        raise pickle.UnpicklingError("an array's length does not match its shape")
    state: Any = (1, shape, np.dtype(object) if isinstance(data, list) else element.dtype, fortran, data)
    array.__setstate__(state)


def _listed(elements: object) -> Any:
    """A tensor can be stepped through too, and may repeat one value without end."""
    if not isinstance(elements, list | tuple):
        raise pickle.UnpicklingError(f"it has a {type(elements).__name__} in place of a list")
    return elements


def _numbers(sides: object) -> tuple[int, ...]:
    return tuple(map(int.__index__, _listed(sides)))


def _tensor(storage: Any, offset: int, shape: Iterable[int], strides: Iterable[int], *training: Any) -> torch.Tensor:
    return _view(storage, storage.dtype, offset, shape, strides)


def _view(storage: Any, dtype: torch.dtype, offset: int, shape: Iterable[int], strides: Iterable[int]) -> torch.Tensor:
    # A view, because the legacy format fills its storages after the pickle has been read.
    whole = torch.empty(0, dtype=dtype).set_(storage._untyped_storage)
    return whole.as_strided(_numbers(shape), _numbers(strides), offset)


_BUILDERS: dict[str, Callable[..., object]] = {
    "builtins.set": lambda elements=(): set(_listed(elements)),
    "builtins.frozenset": lambda elements=(): frozenset(_listed(elements)),
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin-1"),
    "collections.OrderedDict": lambda pairs=(): dict(map(_listed, _listed(pairs))),
    "collections.defaultdict": lambda factory=None: {},
    "numpy.dtype": _ElementType,
    "numpy.core.multiarray._reconstruct": lambda *empty: np.empty(0),
    "numpy.core.multiarray.scalar": lambda element, data: element.decode(data)[0],
    "numpy.core.numeric._frombuffer": lambda data, element, shape, order: element.decode(data).reshape(
        shape, order=order
    ),
    "torch.Size": lambda sides: _numbers(sides),
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": lambda storage, offset, shape, strides, grad, hooks, dtype, *rest: _view(
        storage, dtype, offset, shape, strides
    ),
    "torch._utils._rebuild_parameter": lambda tensor, *training: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *training: tensor,
    "torch._tensor._rebuild_from_type": lambda build, subclass, arguments, state: build(*arguments),
    "torch._tensor._rebuild_from_type_v2": lambda build, subclass, arguments, state: build(*arguments),
}


_STANDARD: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch
_TUPLE_CODES = pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3
_COPY_BYTES: dict[type, int] = {list: 16, tuple: 8, str: 1, bytes: 1}


def _parts_of(value: object) -> tuple[int, Iterable[object]]:
    """Its own size, and what it holds."""
    if isinstance(value, Record):
        return 1, (*value.arguments, *value.state.values(), *value.entries.values(), *value.elements)
    if isinstance(value, dict):
        return 1, (*value, *value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return 1, value
    if isinstance(value, np.ndarray):
        return 1 + value.size, value.ravel().tolist() if value.dtype == object else ()
    if isinstance(value, torch.Tensor):
        return 1 + value.numel(), ()
    return 1 + (len(value) if isinstance(value, str | bytes | bytearray) else 0), ()


def _parts_of_a_key(value: object) -> tuple[int, Iterable[object]]:
    return 1, value if isinstance(value, tuple) else ()


def _weighing_its_tuple(load: Callable[[Any], None]) -> Callable[["Unpickler"], None]:
    """At once, because hashing a deep tuple overflows the C stack, and hashing a shared one never ends."""

    def load_and_weigh(unpickler: "Unpickler") -> None:
        load(unpickler)
        unpickler.spend(unpickler.tuples.weigh(unpickler.stack[-1])[0])

    return load_and_weigh


class Unpickler(pickle._Unpickler):
    """The pure-Python unpickler, because only it lets a subclass decide how state is applied."""

    allowance: int
    """The most bytes or values that the file may stand for."""
    stack: list[Any]
    read: Callable[[int], bytes]

    def load(self) -> object:
        self.tuples, self._spent, self._storages = Scales(self.allowance, _parts_of_a_key), 0, set[str]()
        content = super().load()
        Scales(self.allowance, _parts_of).weigh(content)
        return content

    def spend(self, size: int) -> None:
        self._spent += size
        check_growth(self._spent, self.allowance)

    def find_class(self, module: str, name: str) -> object:
        module = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        if builder := _BUILDERS.get(f"{module}.{name}"):
            return builder
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return types.SimpleNamespace(dtype=torch.uint8)  # all that torch.load asks of a storage's class
        return type("Named", (Record,), {"module": module, "name": name})

    def _apply_state(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, Record):
            target.state = state if isinstance(state, dict) else {None: state}
        elif isinstance(target, _ElementType):
            target.dtype = target.dtype.newbyteorder(state[1])
        elif isinstance(target, np.ndarray) and target.shape == (0,):
            self.spend(len(_listed(state)[-1]))
            _fill(target, *state[-4:])
        elif not isinstance(target, dict):  # a state_dict's attributes are only version notes
            raise pickle.UnpicklingError(f"it sets attributes on a {type(target).__name__}")

    def _call(self) -> None:
        """A builder may copy or step through its arguments, and one argument may serve any number of calls."""
        arguments = self.stack[-1]
        if not isinstance(arguments, tuple):
            raise pickle.UnpicklingError("a call's arguments are not a tuple")
        self.spend(len(arguments))
        self.spend(sum(_COPY_BYTES[type(each)] * len(each) for each in arguments if type(each) in _COPY_BYTES))
        _STANDARD[pickle.REDUCE[0]](self)

    def _open_storage(self) -> None:
        """The legacy format allocates what a storage claims, before it reads any."""
        kind, _, key, *rest = _listed(self.stack[-1])
        if kind != "module" and str.__str__(key) not in self._storages:
            self._storages.add(key)
            self.spend(abs(int.__index__(rest[1])))
        _STANDARD[pickle.BINPERSID[0]](self)

    def _read_bytearray(self) -> None:
        """The standard one fills as many bytes as are claimed, before it reads any."""
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **_STANDARD,
        **{code[0]: _weighing_its_tuple(_STANDARD[code[0]]) for code in _TUPLE_CODES},
        pickle.BUILD[0]: _apply_state,
        pickle.REDUCE[0]: _call,
        pickle.BINPERSID[0]: _open_storage,
        pickle.BYTEARRAY8[0]: _read_bytearray,
    }
