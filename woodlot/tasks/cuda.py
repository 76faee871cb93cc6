"""The CUDA engine for stages: its requirements, and how their work is sent to GPU workers."""

from collections.abc import Callable

from woodlot import notices
from woodlot.compute.gpu.engine import GpuRequirements
from woodlot.executor import Executor, NoGpuWorkerError, Result
from woodlot.tasks.kind import Context

GPU_LOST = "gpu_lost"


def run_self_check() -> None:
    """Raise unless this process's GPU grows the same forest as the CPU."""
    from woodlot.forest.grow.cuda.self_check import require_passed
    from woodlot.trees.cuda.self_check import get_checked_engine

    require_passed(get_checked_engine(None))


CUDA = GpuRequirements(
    "woodlot's engine",
    ("cupy",),
    'Install the cuda extra: pip install ".[cuda12]" or ".[cuda13]"',
    dask_cuda=True,
    self_check=run_self_check,
)


def run_on_engine(
    context: Context, work: Callable[[Executor], Result], check: Callable[[], None] | None = None
) -> Result:
    """Return `work(executor)` on the engine of `context`, using the GPUs that pass `check`.

    `work` must be resumable: it is called again on the CPU if the GPU workers are lost.
    """
    if context.engine.name == "cuda" and context.engine.exact:
        try:
            return work(context.executor.select_gpu_workers(check or run_self_check))
        except NoGpuWorkerError as error:
            cause = str(error).partition("\n")[0]
            notices.note(
                GPU_LOST, f"The GPU workers were lost, so the CPU finished this stage. {cause}"
            )
    return work(context.executor)
