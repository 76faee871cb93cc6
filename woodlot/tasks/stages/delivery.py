"""Copies a result from the store to the user's output file or table."""

import tempfile

from woodlot.errors import InputError
from woodlot.store import checksums, files
from woodlot.store.artifacts import find_owning_artifact


def copy_to_output(address: str, out: str, checksum: str | None = None) -> str:
    """Copy `address` to `out`, verifying `checksum`, by default its manifest's. Return `out`.

    If `out` is a table's URL, `address` is a Parquet file, whose rows are written to that table.
    """
    from woodlot.data.connectors import is_table_url

    if is_table_url(out):
        from woodlot.data.write.tables import write_table

        with tempfile.TemporaryDirectory(prefix="woodlot-") as directory:
            write_table(copy_to_output(address, files.join(directory, "rows"), checksum), out)
        return out
    if checksum is None and (owner := find_owning_artifact(address)):
        item = (owner[0].files or {}).get(owner[1])
        checksum = item.checksum if item else None
    try:
        checksums.copy(address, out, checksum) if checksum else files.copy(address, out)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(
            f"{out} cannot be written: {error.strerror}.\nChoose another out."
        ) from error
    return out
