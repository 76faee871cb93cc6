"""Databases that a test fills and inspects without woodlot."""

import sqlite3
from contextlib import closing

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from woodlot import notices
from woodlot.data.read.dataset import open_dataset
from woodlot.data.write.tables import write_table
from woodlot.schemas.read_options import ReadOptions


class SqliteFile:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None)

    def execute(self, *statements):
        """Run `statements`, and return the rows of the last."""
        with closing(self.connect()) as connection:
            return [connection.execute(sql).fetchall() for sql in statements][-1]

    def create_table(self, name, frame):
        with closing(self.connect()) as connection:
            frame.to_sql(name, connection, index=False)


class DuckDbFile(SqliteFile):
    def __init__(self, path):
        self.path, self.url = path, f"duckdb:///{path}"

    def connect(self):
        return duckdb.connect(self.path, config={"autoinstall_known_extensions": False})

    def create_table(self, name, frame):
        with closing(self.connect()) as connection:
            connection.from_arrow(pa.table(frame)).create(name)


class PostgreSqlDatabase:
    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, server.get_url(name)
        self.execute("DROP SCHEMA IF EXISTS public, ml CASCADE", "CREATE SCHEMA public")

    def execute(self, *statements):
        with self.server.connect(self.name) as connection, connection.cursor() as cursor:
            for sql in statements:
                cursor.execute(sql)
            return cursor.fetchall()

    def create_table(self, name, frame):
        with self.server.connect(self.name) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(name, pa.table(frame))


def read_raw_rows(url, **options):
    """Return the rows at `url` as the connector gives them, before any conversion."""
    dataset = open_dataset([str(url)], ReadOptions(**options))
    batches = (b for piece in dataset.list_pieces() for b in piece.iter_batches(dataset.names))
    return pa.concat_tables(batch.rows for batch in batches)


def write_rows(directory, url, **columns):
    """Write `columns` to the table `url`, and return the codes of the notices."""
    pq.write_table(pa.table(columns), directory / "staged.parquet")
    with notices.collect() as collected:
        write_table(str(directory / "staged.parquet"), url)
    return [notice.code for notice in collected]
