"""Starts dask-cuda's cluster. Only the cluster's host process imports this."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import dask_cuda
from dask_cuda import worker_common


def start_cuda_cluster(
    gpus: Sequence[str],
    env: Mapping[str, str],
    pool: int | None,
    has_user_options: bool,
    **options: Any,
) -> Any:
    """Return a cluster with a worker for each of `gpus`. `pool` is RMM's pool size, for cuML.

    With `has_user_options`, dask-cuda's plugins are kept, since `options` may need them.
    """
    # dask-cuda would confine a worker to the cores nearest its GPU, and so leave the others idle
    # in stages on the CPU. It also fails on a GPU named by UUID whose driver does not know them.
    worker_common.get_cpu_affinity = lambda device: sorted(os.sched_getaffinity(0))

    class Cluster(dask_cuda.LocalCUDACluster):
        def new_worker_spec(self) -> dict[str, Any]:
            specs: dict[str, Any] = super().new_worker_spec()
            for spec in specs.values():
                worker_options = spec["options"]
                worker_options["env"] = {**env, **worker_options["env"]}
                if pool is None and not has_user_options:
                    # These set up RMM, cuDF and a CUDA context, at seconds of imports. CuPy needs
                    # neither library, and makes its own context.
                    worker_options.update(plugins=(), preload=[], preload_argv=[])
            return specs

    # Our tasks leave nothing on a GPU for Dask to spill.
    unspilled: dict[str, Any] = {"device_memory_limit": None, "data": {}}
    memory = unspilled if pool is None else {"rmm_pool_size": pool}
    return Cluster(CUDA_VISIBLE_DEVICES=",".join(gpus), **{**memory, **options})
