"""The definition of a feature: an operation on columns, or on other features."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Definition(NamedTuple):
    """Equal definitions have equal values, so folds and ensemble members share them."""

    kind: str
    """A key of `kinds.KINDS`."""
    argument: tuple[str | int | None, ...] = ()
    """A definition without operands reads the column that is named first here."""
    operands: tuple["Definition", ...] = ()

    @property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=-1)

    @property
    def source_columns(self) -> tuple[str, ...]:
        """The user's columns that the feature is computed from."""
        if not self.operands:
            return (str(self.argument[0]),)
        names = (name for operand in self.operands for name in operand.source_columns)
        return tuple(dict.fromkeys(names))


def sort_with_operands(definitions: Iterable[Definition]) -> list[Definition]:
    """Returns `definitions` and all their operands, once each, by depth and then by kind."""
    visited: dict[Definition, None] = {}

    def visit(definition: Definition) -> None:
        if definition not in visited:
            for operand in definition.operands:
                visit(operand)
            visited[definition] = None

    for definition in definitions:
        visit(definition)
    return sorted(visited, key=lambda definition: (definition.depth, definition.kind))


def serialize_definitions(definitions: Sequence[Definition]) -> list[Any]:
    """Returns `definitions`, from `sort_with_operands`, as JSON with operands as indices."""
    indices = {definition: index for index, definition in enumerate(definitions)}
    return [
        [kind, list(argument), [indices[operand] for operand in operands]]
        for kind, argument, operands in definitions
    ]


def deserialize_definitions(stored: Sequence[Any]) -> list[Definition]:
    """The inverse of `serialize_definitions`."""
    definitions: list[Definition] = []
    for kind, argument, indices in stored:
        operands = tuple(definitions[index] for index in indices)
        definitions.append(Definition(kind, tuple(argument), operands))
    return definitions
