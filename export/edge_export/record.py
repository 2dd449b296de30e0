"""What an object in a checkpoint is read into, so that its class is never imported."""

from typing import Any, ClassVar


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
