"""Vectors that live sharded on servers, while workers pull from them and push increments."""

from woodlot.linear.server.context import Context
from woodlot.linear.server.errors import DeletedVector, PoolFull, ServerLost, WrongSize
from woodlot.linear.server.vectors import Pool, Vector

__all__ = ["Context", "DeletedVector", "Pool", "PoolFull", "ServerLost", "Vector", "WrongSize"]
