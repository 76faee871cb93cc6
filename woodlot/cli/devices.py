from dataclasses import asdict
from typing import Annotated

from typer import Option

from woodlot.cli.options import AsJson
from woodlot.cli.terminal import format_table, print_json, print_result
from woodlot.executor import count_usable_cores
from woodlot.units import format_count, format_size


def devices(
    benchmark: Annotated[
        bool,
        Option("--benchmark", help="Time short fits on the CPU and each free GPU, for `auto`."),
    ] = False,
    rows: Annotated[int, Option(min=100, help="The rows of the benchmark's table.")] = 1_000_000,
    as_json: AsJson = False,
) -> None:
    """List and check the GPUs, and say which engine a large forest would use."""
    from woodlot.compute.gpu import leases, visibility
    from woodlot.compute.gpu.speeds import read_speeds
    from woodlot.compute.resources import GpuRequest, Resources
    from woodlot.schemas.cluster import Cluster
    from woodlot.tasks.cuda import CUDA
    from woodlot.tasks.device_benchmark import measure_devices

    inventory = visibility.get_visible_gpus()
    holders = [leases.get_lease_holder(gpu) for gpu in inventory.gpus]
    cpu_seconds: dict[str, float] = {}
    with Resources(Cluster.model_validate({})) as resources:
        engine = resources.preview_engines({"forest": GpuRequest("auto", CUDA, None)})["forest"]
        errors = dict(resources.self_check_errors)
        if benchmark:  # While the GPUs are still leased.
            passed = [gpu for gpu in inventory.gpus if errors.get(gpu.uuid) == ""]
            cpu_seconds, benchmark_errors = measure_devices(passed, rows)
            errors |= benchmark_errors
    checks = {
        uuid: "failed" if error_message else "passed" for uuid, error_message in errors.items()
    }
    problems = [f"{error_message}." for error_message in inventory.errors] + [
        f"GPU {gpu.index}: {error_message}"
        for gpu in inventory.gpus
        if (error_message := errors.get(gpu.uuid))
    ]
    speeds = read_speeds()
    if as_json:
        gpus = [
            asdict(gpu)
            | {"taken_by": run, "self_check": checks.get(gpu.uuid)}
            | {"core_equivalents": speeds.get(gpu.name)}
            for gpu, run in zip(inventory.gpus, holders, strict=True)
        ]
        result = {"gpus": gpus, "engine": engine.name, "reason": engine.reason, "faults": problems}
        print_json(result | ({"cpu_seconds": cpu_seconds} if benchmark else {}))
        return
    lines = [("GPU", "name", "free", "total", "load", "UUID", "self-check", "in use by")]
    for gpu, run in zip(inventory.gpus, holders, strict=True):
        load = "–" if gpu.load is None else f"{gpu.load}%"
        users = ", ".join(leases.list_gpu_users(gpu, run))
        memory, check = (
            (format_size(gpu.free), format_size(gpu.total)),
            checks.get(gpu.uuid, "not run"),
        )
        lines.append((str(gpu.index), gpu.name, *memory, load, gpu.uuid, check, users))
    if inventory.gpus:
        print_result(format_table(lines, right=(0, 2, 3, 4)))
        for error_message in problems:
            print_result(error_message)
    if benchmark:
        timings = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in cpu_seconds.items())
        print_result(
            f"CPU, {format_count(count_usable_cores(), 'core')}, {rows:,} rows: {timings}."
        )
    for name in sorted({gpu.name for gpu in inventory.gpus}):
        rates = [f"{cores:,.1f} cores for {key}" for key, cores in speeds.get(name, {}).items()]
        print_result(
            f"{name}: as fast as {', '.join(rates)}." if rates else f"{name}: {_UNMEASURED}"
        )
    print_result(f"Engine for a large forest: {engine}.")


_UNMEASURED = "speed not measured. Run: woodlot devices --benchmark"
