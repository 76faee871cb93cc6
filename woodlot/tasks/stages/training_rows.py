"""Finds which of the rows to evaluate on the model was trained on."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from woodlot import notices
from woodlot.schemas.holdout import HoldoutRule
from woodlot.store import files
from woodlot.store.artifacts import TABLE_FILE, Reference, Store
from woodlot.store.lineage import collect_upstream_digests, find_training_tables

if TYPE_CHECKING:
    import numpy as np


def find_tables_to_compare(inputs: Mapping[str, Reference], store: Store) -> list[Reference] | None:
    """The model's training tables, or None if the store does not have them.

    It omits the other side of the table's own split, and a table that it was loaded `like` if that
    load found no row in both. An earlier run's model may have been trained on today's test rows.
    """
    table, disjoint = inputs["table"], set()
    if manifest := store.find(table.artifact) if table.artifact else None:
        disjoint = {output.digest for output in manifest.outputs.values()}
        if "like" in manifest.inputs and all(n["code"] != "overlap" for n in manifest.notices):
            disjoint.add(manifest.inputs["like"].digest)
    tables = find_training_tables(store, inputs["model"].artifact)
    others = [other for other in tables if other.digest not in disjoint - {table.digest}]
    stored = [other for other in others if files.exists(files.join(other.folder, TABLE_FILE))]
    return None if not tables or (others and not stored) else stored


def is_derived(table: Reference, training: Reference, store: Store) -> bool:
    """Whether one table is the other, or was made from it, so that equal rows are the same rows."""
    return training.digest in collect_upstream_digests(
        store, table
    ) or table.digest in collect_upstream_digests(store, training)


def mark_training_rows(
    inputs: Mapping[str, Reference], rule: HoldoutRule, store: Store
) -> "np.ndarray":
    """True for each row that the model trained on, or whose group in `rule` it trained on."""
    import numpy as np

    from woodlot.data import names
    from woodlot.data.quality import overlap
    from woodlot.data.table import Table

    table, references = Table.open(inputs["table"].folder), find_tables_to_compare(inputs, store)
    if references is None:
        notices.note(
            "overlap",
            "The store does not have what this model was trained on, so the test rows were not "
            "compared with it.",
        )
    is_trained_on = np.zeros(table.rows, bool)
    for reference in references or ():
        training = Table.open(reference.folder)
        is_equal = overlap.mark_seen_rows(table, [training])
        if is_equal.any() and (
            is_derived(inputs["table"], reference, store)
            or not overlap.is_coincidence(int(is_equal.sum()), table, training)
        ):
            is_trained_on |= is_equal
        for group in rule.groups:
            if all(
                names.find(group, [c.name for c in candidate.columns])
                for candidate in (table, training)
            ):
                is_trained_on |= overlap.mark_seen_rows(table, [training], group)
    overlap.report_seen(is_trained_on)
    return is_trained_on
