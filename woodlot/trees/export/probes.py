"""Synthetic rows at the edge cases where formats disagree, which real rows may not cover."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types.aliases import find_code_aliases
from woodlot.data.types.sparse import Entries
from woodlot.data.types.text import PADDING
from woodlot.data.types.zones import get_arrow_type
from woodlot.trees.ensemble.sums import get_offset_columns
from woodlot.trees.export.source import ModelLayout

_UNSEEN = "\ufffd unseen"


def generate_probe_rows(model: ModelLayout, count: int = 512) -> pa.Table:
    """Returns `count` rows on and next to thresholds, with infinities, nulls and new categories."""
    random, arrays = np.random.default_rng(0), {}
    features = {feature.column: feature for feature in model.features}
    for column in model.columns:
        feature, missing = features[column.name], random.random(count) < 0.1
        if column.name in get_offset_columns(model.output):
            arrays[column.name] = pa.array(random.uniform(0.1, 2, count))
        elif column.type == "sparse":
            arrays[column.name] = _generate_sparse_rows(model, count, random)
        elif column.parsed_type == "category":
            categories = np.array(feature.categories or [_UNSEEN], object)
            values = np.where(random.random(count) < 0.1, _UNSEEN, random.choice(categories, count))
            arrays[column.name] = pa.array(values, pa.string(), mask=missing)
        elif column.type == "datetime":
            minutes = random.integers(-50 * 525_960, 80 * 525_960, count) // 30 * 30
            arrays[column.name] = pa.array(
                minutes * 60_000_000, get_arrow_type(column), mask=missing
            )
        elif column.type == "boolean":
            arrays[column.name] = pa.array(random.random(count) < 0.5, mask=missing)
        else:
            edges = random.choice(np.r_[feature.edges, -np.inf, np.inf], count)
            towards = np.choose(random.integers(0, 3, count), [-np.inf, edges, np.inf])
            arrays[column.name] = pa.array(np.nextafter(edges, towards), mask=missing)
    return pa.table(arrays)


def _generate_sparse_rows(model: ModelLayout, count: int, random: np.random.Generator) -> pa.Array:
    """Each row has a third of the features, at or above one of their thresholds."""
    features = sorted(model.features, key=lambda feature: int(str(feature.part)))
    values = np.column_stack([random.choice(np.r_[item.edges, 1.0], count) for item in features])
    rows, columns = np.nonzero(random.random(values.shape) < 1 / 3)
    indices = np.array([int(str(feature.part)) for feature in features], np.uint64)
    entries = (values[rows, columns] + random.integers(0, 2, len(rows))).astype(np.float32)
    return Entries(rows.searchsorted(np.arange(count + 1)), indices[columns], entries).to_arrow()


def denormalize_rows(model: ModelLayout, rows: pa.Table) -> pa.Table:
    """Returns `rows` with padded text, codes written as numbers, and missing-value sentinels."""
    random, arrays = np.random.default_rng(0), {}
    for column in model.columns:
        values = rows[column.name]
        if column.parsed_type == "category":
            pads = pa.array(list(PADDING)).take(random.integers(len(PADDING), size=rows.num_rows))
            if codes := list(find_code_aliases(column)):
                endings = random.choice(["", ".0", ".00"], rows.num_rows)
                aliases = np.char.add(random.choice(codes, rows.num_rows), endings)
                values = pc.if_else(random.random(rows.num_rows) < 0.5, aliases, values)
            if "alike" in column.reading:
                values = pc.utf8_normalize(pc.replace_substring(values, " ", "\u00a0"), "NFD")
            values = pc.binary_join_element_wise(pads, values, pads[::-1], "")
        elif (
            column.type == "number"
            and column.missing_numbers
            and column.name not in get_offset_columns(model.output)
        ):
            missing_numbers = random.choice(column.missing_numbers, rows.num_rows)
            values = pc.if_else(random.random(rows.num_rows) < 0.5, missing_numbers, values)
        arrays[column.name] = values
    return pa.table(arrays)
