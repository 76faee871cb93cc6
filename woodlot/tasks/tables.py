"""Support for custom stages that write a table."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from woodlot.schemas.stages.load import TableStage
from woodlot.tasks.kind import Context, Outcome


def make_table(
    settings: TableStage, context: Context, rows_of: Callable[[Any], Any], items: Iterable[Any]
) -> Outcome:
    """Stores the frames that `rows_of` gives for the `items`, in their order, as one table.

    It is called on the workers. The table gets the settings' roles and checks, as in a `load`.
    """
    from woodlot.data.load.temporary_parts import load_temporary_parts

    executor, directory = context.executor, context.folder
    parts_by_item = executor.map(
        partial(_write_item_parts, rows_of, directory), enumerate(items), "parts"
    )
    like = context.table("like") if "like" in context.inputs else None
    temporary_parts = [part for item_parts in parts_by_item for part in item_parts]
    title = f'The table of stage "{context.name}"'
    loaded = load_temporary_parts(temporary_parts, title, settings, directory, executor, like)
    return Outcome(loaded.headline, {"": loaded.table.reference}, {"validation": loaded.validation})


def _write_item_parts(
    get_rows: Callable[[Any], Any], directory: str, job: tuple[int, Any]
) -> list[Any]:
    from woodlot.data.load import frames, temporary_parts

    return temporary_parts.write_temporary_parts(
        directory, job[0], [frames.to_storable_table(get_rows(job[1]))]
    )
