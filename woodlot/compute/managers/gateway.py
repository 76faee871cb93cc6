"""A cluster from Dask Gateway, which has keys and idle limits of its own."""

from woodlot.compute.managers.manager import Manager
from woodlot.compute.managers.options import resolve_options
from woodlot.errors import import_extra


class Gateway(Manager):
    def start(self) -> None:
        settings = self.settings
        gateway = import_extra("dask_gateway", "gateway", "A Dask Gateway cluster")
        defaults = {
            "address": settings.address,
            "worker_cores": settings.cores,
            "worker_memory": settings.memory and settings.memory / 2**30,
        }
        arguments = {name: value for name, value in defaults.items() if value is not None}
        with self._translate_option_errors():
            self.target = gateway.GatewayCluster(**arguments | resolve_options(settings.options))
        self._cleanup.callback(self.target.close)
        self.target.scale(settings.worker_count)
