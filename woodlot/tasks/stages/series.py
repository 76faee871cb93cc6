"""The `series` stage."""

from collections.abc import Mapping
from dataclasses import replace

from woodlot.schemas.stages.forecast import Series
from woodlot.store.artifacts import Reference
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.source_files import list_prepared_files, prepare_sources


def prepare(settings: Series, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate the files that `settings` name, and return their fingerprints."""
    from woodlot.forecast.series.reader import open_series

    prepared, source_files = prepare_sources(settings.source, settings)
    open_series(settings, source_files)
    future, _ = prepare_sources(settings.future or ())
    return replace(
        prepared,
        sources={**prepared.sources, **future.sources},
        snapshots={**future.snapshots, **prepared.snapshots},
    )


def run(settings: Series, context: Context) -> Outcome:
    """Store the time series that `settings` describe, and return a reference to them."""
    from woodlot.data.read import sources
    from woodlot.forecast.series.collection import open_part
    from woodlot.forecast.series.partitioning import store_series
    from woodlot.units import format_count

    prepared = context.prepared
    source_files = list_prepared_files(settings.source, settings, prepared)
    future = sources.resolve(settings.future or (), snapshots=prepared.snapshots).files
    settings = settings.model_copy(update={"future": future})  # So that no table is read again.
    series, digest = store_series(settings, source_files, context.folder, context.executor)
    if prepared.sources:
        sources.check_unchanged([*source_files, *future], list(prepared.sources), prepared.sources)
    format_step = open_part(series.parts[0]).format_step
    headline = (
        f"{format_count(series.series, 'series', 'series')}, {format_count(series.steps, 'step')}, "
        f"{format_step(series.first)} to {format_step(series.last)}"
    )
    return Outcome(headline, {"": Reference("series", context.folder, digest)})


KIND = Kind(Series, run, version=7, prepare=prepare)
