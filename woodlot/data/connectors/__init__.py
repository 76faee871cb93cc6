"""Tables in databases and lakehouses, by URL scheme. A connector is one module and one entry."""

import importlib

from woodlot.data.connectors.base import Connector
from woodlot.schemas.locations import to_absolute
from woodlot.schemas.table_urls import TableUrl

_CONNECTORS = {
    "adbc": "databases.generic:AdbcDatabase",
    "bq": "bigquery:BigQuery",
    "delta": "delta:DeltaLake",
    "duckdb": "databases.duckdb:DuckDb",
    "iceberg": "iceberg:Iceberg",
    "postgres": "databases.postgresql:PostgreSql",
    "postgresql": "databases.postgresql:PostgreSql",
    "sqlite": "databases.sqlite:Sqlite",
}


def is_table_url(address: str) -> bool:
    """Return whether the scheme of `address` has a connector."""
    return "://" in address and _get_connector_name(address) in _CONNECTORS


def get_connector(address: str) -> Connector:
    """Return the connector of the table URL `address`. Nothing is contacted yet."""
    module, _, class_name = _CONNECTORS[_get_connector_name(address)].partition(":")
    connector_class = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
    connector: Connector = connector_class(TableUrl.parse(to_absolute(address)))
    return connector


def _get_connector_name(address: str) -> str:
    return address.partition("://")[0].partition("+")[0]
