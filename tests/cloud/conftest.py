import asyncio
from types import SimpleNamespace

import pytest

from tests.data.conftest import small_blocks, table_loader

__all__ = ["small_blocks", "table_loader"]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    """gcsfs would pause for half a minute in all between its six tries."""
    monkeypatch.setattr("gcsfs.retry.asyncio", SimpleNamespace(sleep=lambda _: asyncio.sleep(0)))
