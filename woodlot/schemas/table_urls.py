"""URLs that name a table, such as `postgresql://host/shop?table=orders`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, cast, get_args
from urllib.parse import unquote

from woodlot.errors import InputError, suggest_closest

PATH_URL = re.compile(r"(sqlite|duckdb|delta|iceberg):///([^?]+)(.*)", re.DOTALL)
"""As in SQLAlchemy, the path follows three slashes, so an absolute one makes four."""
WriteMode = Literal["append", "replace", "upsert"]
WRITE_OPTIONS = ("mode", "key")

_PASSWORD = re.compile(
    r"""^[^/]+://[^/]*:[^/]*@
    |\b(postgres|adbc|mysql)[\w+]*://[^/:?]*:(?!\d+[/?])[^@]*@
    |\b(postgres|adbc|iceberg)[\w+]*://.*[?&;=\ ]\w*(password|pwd|secret|token)=
    |\badbc://.*uri=[^&]*:[^&/]*@""",
    re.IGNORECASE | re.VERBOSE,
)


def has_password(text: str) -> bool:
    """Return whether `text` is, or quotes, an address that holds a password."""
    return any(map(_PASSWORD.search, (text, unquote(text))))


def reject_password(address: str) -> None:
    """Raise InputError, without repeating `address`, if it holds a password."""
    if has_password(address):
        raise InputError("an address must not hold a password; give it through the environment")


@dataclass(frozen=True)
class TableUrl:
    """A parsed table URL. `location` is the text between `://` and `?`."""

    text: str
    scheme: str
    location: str
    options: Mapping[str, str]

    @classmethod
    def parse(cls, text: str) -> "TableUrl":
        """Return the parts of `text`. Raise InputError if it holds a password."""
        reject_password(text)
        scheme, _, remainder = text.partition("://")
        location, _, query = remainder.partition("?")
        pairs = [option.partition("=") for option in query.split("&") if option]
        options = {name: unquote(value) for name, _, value in pairs}
        if len(options) < len(pairs):
            raise InputError(f"{text} repeats an option.\nGive each once, as in key=day,shop")
        return cls(text, scheme, location, options)

    def __str__(self) -> str:
        return self.text

    @property
    def path(self) -> str | None:
        """The local path or, as for `delta+s3://`, the storage address. None for a server."""
        if match := PATH_URL.fullmatch(self.text):
            return unquote(match[2])
        connector, _, storage = self.scheme.partition("+")
        is_stored = storage and connector in ("delta", "iceberg")
        return f"{storage}://{self.location}" if is_stored else None

    def require_path(self) -> str:
        """Return `path`, or raise InputError that shows how to write one."""
        if self.path is None:
            raise InputError(
                f"{self} has no path.\nWrite {self.scheme}:///relative/path, "
                f"or {self.scheme}:////absolute/path"
            )
        return self.path

    def reject_unknown_options(self, known: Collection[str]) -> None:
        """Raise InputError if the URL has an option that is not in `known`."""
        for name in self.options.keys() - set(known):
            hint = suggest_closest(name, known) or f" The options are: {', '.join(known)}."
            raise InputError(f'{self}: "{name}" is not an option here.{hint}')

    def get_write_mode(self) -> tuple[WriteMode, list[str]]:
        """Return the `mode` of an output, and the columns of its `key`."""
        keys = [name.strip() for name in self.options.get("key", "").split(",") if name.strip()]
        mode = self.options.get("mode", "upsert" if keys else "")
        if mode not in get_args(WriteMode) or (mode == "upsert") != bool(keys):
            raise InputError(
                f"{self} must say what happens to the table's existing rows.\n"
                "Give it one of: mode=append, mode=replace, or mode=upsert&key=COLUMN"
            )
        return cast(WriteMode, mode), keys


def escape_path(path: str) -> str:
    """Return `path` as the part of a URL that `TableUrl.path` decodes."""
    return path.replace("%", "%25").replace("?", "%3F")


def find_table_name(address: str) -> str | None:
    """Return the `table` option of the URL `address`, without its schema, or None."""
    match = re.search(r"://.*[?&]table=(?:[^&]*\.)?([^&]+)", address)
    return match and unquote(match[1])
