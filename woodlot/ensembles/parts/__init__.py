"""The parts of an ensemble. Its margins are the sum of theirs."""

from typing import Any

from woodlot.ensembles.parts.base import Part
from woodlot.ensembles.parts.curves import CurveSum
from woodlot.ensembles.parts.trees import TreeSum, TreeVote
from woodlot.features.definitions import (
    deserialize_definitions,
    serialize_definitions,
    sort_with_operands,
)

_PART_TYPES: dict[str, type[Part]] = {cls.name: cls for cls in (TreeSum, TreeVote, CurveSum)}


def serialize_part(part: Part) -> dict[str, Any]:
    """Returns `part` as JSON values and NumPy arrays."""
    definitions = sort_with_operands(part.inputs)
    indices = {definition: index for index, definition in enumerate(definitions)}
    return {
        "type": part.name,
        "definitions": serialize_definitions(definitions),
        "inputs": [indices[definition] for definition in part.inputs],
        **part.to_document(),
    }


def deserialize_part(stored: dict[str, Any]) -> Part:
    """The inverse of `serialize_part`. Raises ValueError if the part is malformed."""
    definitions = deserialize_definitions(stored["definitions"])
    inputs = tuple(definitions[index] for index in stored["inputs"])
    return _PART_TYPES[stored["type"]].from_document(inputs, stored)
