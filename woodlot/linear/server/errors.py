"""The parameter server's exceptions."""

from woodlot.errors import InputError, TransientError


class PoolFull(InputError):
    """The pool has no room for another vector, or the servers none for the pool."""


class DeletedVector(InputError):
    """The vector was deleted, or its context was left."""


class WrongSize(InputError):
    """Values, indices or another vector do not fit the vector."""


class ServerLost(TransientError):
    """A server is unreachable, and its shards are lost."""
