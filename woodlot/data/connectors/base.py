"""The interface of every connector."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from woodlot.errors import InputError
from woodlot.schemas.table_urls import TableUrl
from woodlot.store.artifacts import Store

if TYPE_CHECKING:
    import pyarrow as pa

    from woodlot.data.connectors.staged_rows import StagedRows


@dataclass(frozen=True, kw_only=True)
class Partition(ABC):
    """Consecutive rows of a snapshot, which any worker can read. Small and picklable."""

    row_count: int
    """An estimate is enough."""

    @abstractmethod
    def iter_tables(self, names: Sequence[str], batch_size: int) -> Iterator["pa.Table"]:
        """Yield the columns `names`, in order, at most `batch_size` rows at a time."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One version of a table's rows."""

    version: str
    """Differs whenever the rows do. It decides reuse, and the lineage shows it."""
    names: tuple[str, ...]
    partitions: tuple[Partition, ...] = field(repr=False)
    byte_count: int
    format_description: str
    relations: frozenset[str] = frozenset()
    """Identifiers of the database tables that were read, also through views."""
    is_immutable: bool = True
    """False if the partitions read the live table, whose version must be checked afterwards."""


@dataclass(frozen=True)
class ReadRequest:
    query: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    store: Store | None = None
    """Holds any copy of the rows, so that workers can read it. None uses a temporary directory."""


class Connector(ABC):
    """Reads, and may write, the table that `url` names."""

    name: ClassVar[str]
    is_database: ClassVar[bool] = False
    """Whether the URL's location holds many tables, and runs queries."""

    def __init__(self, url: TableUrl) -> None:
        self.url = url

    @abstractmethod
    def read_snapshot(self, request: ReadRequest) -> Snapshot:
        """Return the current rows, or those of the version that the URL names."""

    def read_version(self) -> str | None:
        """Return the current `Snapshot.version`, or None if that needs all the rows."""
        return self.read_snapshot(ReadRequest()).version

    def check_output(self) -> frozenset[str]:
        """Raise InputError if the URL cannot be written. Return the `relations` it would change."""
        raise self._create_read_only_error()

    def write(self, rows: "StagedRows") -> bool:
        """Write `rows` in one transaction. Return False if the table had them all already."""
        raise self._create_read_only_error()

    def _create_read_only_error(self) -> InputError:
        return InputError(
            f"{self.url} cannot be an output: woodlot only reads {self.name} tables.\n"
            "Write to a database, a Delta table or a file."
        )
