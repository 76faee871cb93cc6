"""Resolves a stage's sources once before the run, and finds the same ones when it runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from woodlot.schemas.read_options import ReadOptions
from woodlot.store.artifacts import Store
from woodlot.tasks.kind import Prepared

if TYPE_CHECKING:
    from woodlot.data.read.file import SourceFile


def prepare_sources(
    addresses: Sequence[str], options: ReadOptions | None = None
) -> tuple[Prepared, tuple["SourceFile", ...]]:
    """Return the fingerprints and snapshots of `addresses`, and their files."""
    from woodlot.data.read import sources

    resolved = sources.resolve(addresses, options, Store.get_default())
    prepared = Prepared(
        sources.compute_fingerprints(resolved.files),
        resolved.origins,
        files=[file.address for file in resolved.files],
        snapshots=resolved.snapshots,
    )
    return prepared, resolved.files


def list_prepared_files(
    addresses: Sequence[str], options: ReadOptions, prepared: Prepared
) -> tuple["SourceFile", ...]:
    """Return the files of `addresses`, with the table snapshots that `prepared` holds."""
    from woodlot.data.read import sources

    # A managed dataset is not queried again: `prepare_sources` has already listed its files.
    addresses = prepared.files if prepared.origins else addresses
    return sources.resolve(addresses, options, Store.get_default(), prepared.snapshots).files
