"""One thin module for each stage kind, and the Prefect task that runs them."""

from typing import TYPE_CHECKING

from woodlot import lazy

if TYPE_CHECKING:
    from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
    from woodlot.tasks.prefect.standalone import stage
    from woodlot.tasks.tables import make_table

__all__ = ["Context", "Kind", "Outcome", "Prepared", "make_table", "stage"]

# Imported on first use: checking a pipeline file needs the kinds, but not Prefect.
_MODULE_BY_NAME = dict.fromkeys(__all__, "kind") | {
    "make_table": "tables",
    "stage": "prefect.standalone",
}
__getattr__, __dir__ = lazy.create_lazy_accessors(globals(), **_MODULE_BY_NAME)
