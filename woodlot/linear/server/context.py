"""Starts the servers, and stops them and frees their vectors on exit."""

import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

from woodlot.linear.server.errors import PoolFull, ServerLost, WrongSize
from woodlot.linear.server.fleet import InProcessServer, ServerGroup
from woodlot.linear.server.shard import Shard
from woodlot.linear.server.sharding import Sharding
from woodlot.linear.server.vectors import Pool
from woodlot.units import format_count, format_size

if TYPE_CHECKING:
    from woodlot.schemas.stages.linear import Servers

_HEADROOM = 1.25
"""Memory factor: a server holds one step's increments as well as the vectors."""


class Context(AbstractContextManager["Context"]):
    """Servers on the cluster of a Dask `client`; without one, shards in this process."""

    def __init__(
        self, client: Any = None, servers: "Servers | Mapping[str, Any] | int" = 1
    ) -> None:
        from woodlot.schemas.stages.linear import Servers  # Importing it slows server start by 20%.

        server_options = {"instances": servers} if isinstance(servers, int) else servers
        self.settings = settings = Servers.model_validate(server_options)
        factory = partial(Shard, settings.cores, settings.memory)
        self._actors = None
        if client is None:
            count = settings.instances
            self.server_group = ServerGroup([InProcessServer(factory(count)) for _ in range(count)])
            return
        from woodlot.compute.actors.processes import ActorGroup

        try:
            self._actors = ActorGroup(client, factory, settings.instances)
        except ConnectionError as error:
            raise ServerLost(f"A parameter server was lost: {error}.") from None
        self.server_group = ServerGroup(self._actors.remotes)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the servers and free every pool."""
        if self._actors:
            self._actors.close()
        elif not self.server_group.closed:
            self.server_group.call_all("close")
        self.server_group.closed = True

    def pool(self, dimension: int, capacity: int) -> Pool:
        """Return a pool of `capacity` float64 vectors of length `dimension`.

        Raise PoolFull if the servers lack the memory for the full pool.
        """
        if dimension < 1 or capacity < 1:
            raise WrongSize("A pool needs a dimension and a capacity of at least 1.")
        sharding = Sharding(int(dimension), self.settings.instances)
        free_bytes = min(
            status["memory"] - _HEADROOM * status["reserved"]
            for status in self.server_group.call_all("get_status")
        )
        check_pool_memory(sharding, capacity, free_bytes)
        name = uuid.uuid4().hex
        shards = [
            (name, shard_range.start, shard_range.stop, sharding.block, capacity)
            for shard_range in sharding.iter_ranges()
        ]
        self.server_group.call_each("open", shards)
        return Pool(self.server_group, name, sharding, capacity)

    @property
    def bytes_moved(self) -> int:
        """Total bytes of indices and values pulled and pushed so far."""
        return sum(status["moved"] for status in self.server_group.call_all("get_status"))


def check_pool_memory(sharding: Sharding, capacity: int, memory: float) -> None:
    """Raise PoolFull if a shard of `capacity` vectors needs more than `memory` bytes."""
    required_bytes = _HEADROOM * 8 * sharding.largest * capacity
    if required_bytes > memory:
        raise PoolFull(
            f"{format_count(capacity, 'vector')} of {sharding.dimension:,} weights need "
            f"{format_size(required_bytes)} on "
            f"each of {format_count(sharding.servers, 'server')}, "
            f"but a server has {format_size(memory)}.\n"
            f"Set servers.memory to {format_size(required_bytes * 1.1).replace(' ', '')}, "
            "or add instances."
        )
