"""Merges the weighted members into one model, with the facts for its report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from woodlot.boost.model import BoostModel
from woodlot.ensembles.model import EnsembleModel
from woodlot.ensembles.parts import Part
from woodlot.ensembles.parts.trees import TreeSum, TreeVote
from woodlot.ensembles.table import TrainingTable
from woodlot.ensembles.training import TrainedMember
from woodlot.features.definitions import Definition
from woodlot.features.kinds import describe_feature
from woodlot.features.kinds.text import TextScore
from woodlot.features.labels import get_link
from woodlot.features.selection import list_text_scores
from woodlot.trees.ensemble.merging import merge_feature_spaces
from woodlot.units import format_count

_REPORTED_FEATURES = 20


def assemble_ensemble(
    table: TrainingTable, members: Sequence[TrainedMember], metadata: dict[str, Any]
) -> EnsembleModel:
    """Returns the blend of `members`, with `metadata` among its facts."""
    parts = _combine_parts(members, table.target.unit)
    inputs = [definition for part in parts for definition in part.inputs]
    # A column's text scores share one vocabulary, so they are stored together.
    text_columns = {item.source_columns for item in inputs if item.kind == TextScore.name}
    text_scores = [item for item in list_text_scores(table) if item.source_columns in text_columns]
    transform = table.build_transform([*table.raw_features, *text_scores, *inputs])
    trees = [tree for part in parts if isinstance(part, TreeSum | TreeVote) for tree in part.nodes]
    member_count = format_count(sum(item.weight > 0 for item in members), "member")
    generated_count = len(set(inputs) - set(table.raw_features))
    facts = {
        "summary": f"{member_count}, {format_count(len(trees), 'tree')}, "
        f"{format_count(generated_count, 'generated feature')}",
        "trees": len(trees),
        "nodes": max(1, sum(map(len, trees))),
        **_describe_training(table, members),
        **metadata,
    }
    return EnsembleModel(tuple(table.columns.values()), table.target, transform, parts, facts)


def assemble_boosted_trees(
    table: TrainingTable, members: Sequence[TrainedMember], metadata: dict[str, Any]
) -> BoostModel:
    """As `assemble_ensemble`, for boosted members on raw features, which sum to one tree model."""
    (part,) = _combine_parts(members, table.target.unit)
    assert isinstance(part, TreeSum)
    space = dict(zip(part.inputs, part.features, strict=True))
    merged, nodes = merge_feature_spaces([space], [part.nodes], table.raw_features)
    features = [replace(raw, edges=merged[key].edges) for key, raw in table.raw_features.items()]
    name, classes = table.target.name, table.target.classes
    target = replace(part.output, name=name, classes=classes, link=get_link(len(classes)))
    facts = _describe_training(table, members) | metadata
    return BoostModel(tuple(table.columns.values()), tuple(features), target, nodes, facts=facts)


def _combine_parts(members: Sequence[TrainedMember], unit: float) -> tuple[Part, ...]:
    """Parts of one type merge. Forests of classes do so only within a member."""
    groups: dict[object, list[tuple[Part, float]]] = defaultdict(list)
    for item in members:
        for fit in item.fits if item.weight else ():
            key = item.member.name if isinstance(fit.part, TreeVote) else type(fit.part)
            groups[key].append(
                (fit.part.select_stage(item.stage), unit * item.weight / len(item.fits))
            )
    combined = []
    for group in groups.values():
        parts, weights = zip(*group, strict=True)
        combined.append(type(parts[0]).combine(parts, weights))
    return tuple(combined)


def _describe_training(table: TrainingTable, members: Sequence[TrainedMember]) -> dict[str, Any]:
    gains: dict[Definition, float] = defaultdict(float)
    for item in members:
        for fit in item.fits if item.weight else ():
            factor = item.weight / len(item.fits) / (fit.gains.sum() or 1)
            for definition, gain in zip(fit.part.inputs, fit.gains.tolist(), strict=True):
                gains[definition] += float(factor * gain)
    by_column, generated = dict.fromkeys(table.columns, 0.0), defaultdict[str, float](float)
    for definition, gain in gains.items():
        for name in definition.source_columns:
            by_column[name] += gain / len(definition.source_columns)
        is_generated = definition not in table.raw_features
        if (
            gain > 0
            and is_generated
            and (name := describe_feature(definition)) not in table.columns
        ):
            generated[name] += gain
    baseline = table.labels.compute_baseline().tolist()
    return {
        "rows": len(table.labels),
        "baseline": baseline if table.target.classes else baseline[0] * table.target.unit,
        "importances": {"gain": by_column},
        "generated": dict(Counter(generated).most_common(_REPORTED_FEATURES)),
        "members": [
            {
                "name": item.member.name,
                "family": item.member.family,
                "description": item.member.description,
                "weight": item.weight,
            }
            for item in sorted(members, key=lambda item: -item.weight)
        ],
    }
