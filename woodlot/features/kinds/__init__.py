"""The registry of feature kinds. Each is a subclass of `FeatureKind`."""

from woodlot.features.definitions import Definition
from woodlot.features.kinds.arithmetic import Arithmetic
from woodlot.features.kinds.base import FeatureKind
from woodlot.features.kinds.cells import Bucket, Cell
from woodlot.features.kinds.columns import Ordinal, RawColumn
from woodlot.features.kinds.statistics import Count, GroupMean, TargetMean
from woodlot.features.kinds.text import TextScore

KINDS: dict[str, FeatureKind] = {
    kind.name: kind()
    for kind in (
        RawColumn,
        Ordinal,
        Bucket,
        Cell,
        Count,
        GroupMean,
        TargetMean,
        Arithmetic,
        TextScore,
    )
}


def describe_feature(definition: Definition) -> str:
    """Returns a name for `definition` in terms of the user's columns, such as `income / age`."""
    operand_names = [describe_feature(operand) for operand in definition.operands]
    return KINDS[definition.kind].describe(definition, operand_names)
