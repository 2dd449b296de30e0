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


class Record:
    """Stands in for an object, or the result of a call, that the file describes."""

    module: ClassVar[str]
    name: ClassVar[str]
    arguments: tuple[object, ...]
    state: dict[Any, Any]
    """The object's attributes. A state of another form is kept under the key None."""
    entries: dict[object, object]
    elements: list[object]
    """These two hold the contents of subclasses of dict and list."""

    def __new__(cls, *arguments: object, **keywords: object) -> "Record":
        record = super().__new__(cls)
        record.arguments, record.state, record.entries, record.elements = arguments, {}, {}, []
        return record

    def __call__(self, *arguments: object) -> "Record":
        return type(self)(*arguments)

    def __setitem__(self, key: object, value: object) -> None:
        self.entries[key] = value

    def append(self, element: object) -> None:
        self.elements.append(element)

    def __repr__(self) -> str:
        return f"{self.module}.{self.name}"


class _ElementType:
    """A NumPy dtype, rebuilt from its code alone: a pickled dtype's flags can pass bytes off as pointers."""

    def __init__(self, code: str, *flags: object) -> None:
        self.dtype = np.dtype(str(code))

    def decode(self, data: bytes) -> NDArray[Any]:
        return np.frombuffer(data, self.dtype) if self.dtype.itemsize else np.zeros(1, self.dtype)


def _fill(array: NDArray[Any], shape: tuple[int, ...], element: _ElementType, fortran: bool, data: Any) -> None:
    if isinstance(data, list) and len(data) != math.prod(shape):
        raise pickle.UnpicklingError("an array's length does not match its shape")
    state: Any = (1, shape, np.dtype(object) if isinstance(data, list) else element.dtype, fortran, data)
    array.__setstate__(state)


def _tensor(storage: Any, offset: int, shape: Iterable[int], strides: Iterable[int], *training: Any) -> torch.Tensor:
    return _view(storage, storage.dtype, offset, shape, strides)


def _view(storage: Any, dtype: torch.dtype, offset: int, shape: Iterable[int], strides: Iterable[int]) -> torch.Tensor:
    # A view, because the legacy format fills its storages after the pickle has been read.
    return torch.empty(0, dtype=dtype).set_(storage._untyped_storage).as_strided(tuple(shape), tuple(strides), offset)


_BUILDERS: dict[str, Callable[..., object]] = {
    "builtins.set": lambda elements=(): set(elements),
    "builtins.frozenset": lambda elements=(): frozenset(elements),
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin-1"),
    "collections.OrderedDict": lambda pairs=(): dict(pairs),
    "collections.defaultdict": lambda factory=None: {},
    "numpy.dtype": _ElementType,
    "numpy.core.multiarray._reconstruct": lambda *empty: np.empty(0),
    "numpy.core.multiarray.scalar": lambda element, data: element.decode(data)[0],
    "numpy.core.numeric._frombuffer": lambda data, element, shape, order: element.decode(data).reshape(
        shape, order=order
    ),
    "torch.Size": lambda sides: tuple(sides),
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


class Unpickler(pickle._Unpickler):
    """The pure-Python unpickler, because only it lets a subclass decide how state is applied."""

    stack: list[Any]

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
            _fill(target, *state[-4:])
        elif not isinstance(target, dict):  # a state_dict's attributes are only version notes
            raise pickle.UnpicklingError(f"it sets attributes on a {type(target).__name__}")

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: _apply_state}
