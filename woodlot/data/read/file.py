"""One file of a source."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from woodlot.data.connectors.base import Snapshot
from woodlot.data.formatting import shorten_address
from woodlot.store import files

VERTEX_SCHEME = "vertex://"
_NON_DATA_NAME = re.compile(
    r"(?i)^(readme|licen[cs]e|thumbs\.db|desktop\.ini)|\.(crc|md|sas7bcat|tmp|ya?ml)$"
)


@dataclass(frozen=True)
class SourceFile:
    """A data file, a member of a zip archive, or a connector's table."""

    address: str
    size: int
    version: str = ""
    """The storage service's content version, such as a generation. Empty if local."""
    partition: tuple[tuple[str, str], ...] = ()
    """Hive partition columns and values, from directories such as year=2024."""
    member: str | None = None
    """Its name within a zip archive."""
    snapshot: Snapshot | None = field(default=None, compare=False)
    """The rows of a connector's table."""

    @property
    def display_name(self) -> str:
        """The file's name for messages."""
        return shorten_address(self.address) + (f" ({self.member})" if self.member else "")


def is_data_file(components: Sequence[str]) -> bool:
    """Return whether the path `components` name data, unlike _SUCCESS, .crc or ~$ lock files."""
    hidden = any(
        component.startswith((".", "_", "~$")) and "=" not in component for component in components
    )
    return not hidden and not _NON_DATA_NAME.search(components[-1])


def find_catalog(file: SourceFile) -> str | None:
    """Return the address of the catalog with the value labels of the SAS data set `file`."""
    if ".sas7bdat" not in file.address:
        return None
    directory, _, name = file.address.rpartition("/")
    candidates = (f"{directory}/{stem}.sas7bcat" for stem in (name.partition(".")[0], "formats"))
    return next(filter(files.exists, candidates), None)
