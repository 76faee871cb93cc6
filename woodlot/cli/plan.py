from woodlot.cli.options import AsJson, Assignments, Date, Force, PipelineFile, Workers
from woodlot.cli.terminal import format_table, print_json, print_result
from woodlot.units import format_count, format_size


def plan(
    pipeline: PipelineFile,
    assignments: Assignments = None,
    workers: Workers = None,
    date: Date = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Say which engine and devices a pipeline would use, what is reused, and the memory needed."""
    from woodlot.compute.gpu.engine import describe_engines
    from woodlot.compute.resources import Resources
    from woodlot.flows.execution.run_context import load_pipeline
    from woodlot.flows.planning.plan import Plan
    from woodlot.schemas.overrides import parse_overrides
    from woodlot.store.artifacts import Store

    loaded = load_pipeline(pipeline, parse_overrides(assignments), date, workers)
    run_plan = Plan(loaded, Store.get_default(loaded.store), force)
    with Resources(loaded.cluster) as resources:
        engines = resources.preview_engines(run_plan.get_pending_gpu_requests(resources))
        shape = resources.get_shape()
    planned_stages = run_plan.predict_stage_status(engines)
    stage_engines = {name: run_plan.get_engine(name, engines) for name in planned_stages}
    stages = [
        {
            "name": name,
            "kind": loaded.stages[name].kind,
            "status": "reused" if planned.reused else "runs",
            "why": planned.reason,
            "engine": stage_engines[name].name,
            "memory": run_plan.estimate_memory(name, stage_engines[name], shape),
            "work": run_plan.describe_work(name),
            "disk": run_plan.estimate_disk(name),
            "gpu_memory": run_plan.estimate_gpu_memory(name)
            if stage_engines[name].uses_gpu
            else None,
        }
        for name, planned in planned_stages.items()
    ]
    if not as_json:
        limit = f" and {format_size(shape.memory)}" if shape.memory else ""
        print_result(
            f"Cluster: {format_count(shape.workers, 'worker')}, "
            f"each with {format_count(shape.cores, 'thread')}{limit}."
        )
        if engines:
            print_result(f"Engine: {describe_engines(engines)}.")
        columns = {"memory": "memory per worker"}
        if any(stage["gpu_memory"] for stage in stages):
            columns["gpu_memory"] = "per GPU"
        if any(stage["disk"] for stage in stages):
            columns["disk"] = "writes up to"
        rows = [
            (
                stage["name"],
                stage["status"],
                *(
                    format_size(byte_count) if isinstance(byte_count := stage[key], int) else ""
                    for key in columns
                ),
                stage["why"],
            )
            for stage in stages
        ]
        heading = ("stage", "", *columns.values(), "why")
        print_result("\n" + format_table([heading, *rows], right=tuple(range(2, 2 + len(columns)))))
        for stage in stages:
            if stage["work"] and stage["status"] == "runs":
                print_result(f"\n{stage['name']} trains {stage['work']}.")
    run_plan.require_fit(engines, shape)
    if as_json:
        cluster = {"workers": shape.workers, "cores": shape.cores, "memory": shape.memory}
        print_json({"engine": describe_engines(engines), "cluster": cluster, "stages": stages})
