import shlex
from typing import Annotated

from typer import Option

from woodlot.cli.options import Assignments, PipelineFile
from woodlot.cli.terminal import print_result


def deploy(
    pipeline: PipelineFile,
    cron: Annotated[str | None, Option(help='A schedule, as in "0 3 * * 1".')] = None,
    timezone: Annotated[str, Option(help="The zone of the schedule, and of {date}.")] = "UTC",
    name: Annotated[str | None, Option(help="By default, the pipeline's name.")] = None,
    pool: Annotated[str, Option(help="The work pool. Made as a process pool if new.")] = "woodlot",
    assignments: Assignments = None,
) -> None:
    """Make a pipeline file a deployment on the Prefect server that PREFECT_API_URL names."""
    from woodlot.flows import deployments

    full_name = deployments.deploy_pipeline(pipeline, cron, timezone, name, pool, assignments or ())
    print_result(f"Deployed {full_name}" + (f', to run at "{cron}" ({timezone}).' if cron else "."))
    print_result(
        f"It needs a worker:  {shlex.join(['prefect', 'worker', 'start', '--pool', pool])}"
    )
    print_result(
        f"To run it now:      {shlex.join(['prefect', 'deployment', 'run', full_name])} --watch"
    )
