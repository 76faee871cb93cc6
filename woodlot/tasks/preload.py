"""What nearly every stage imports on a worker. Imported once, before the workers are forked."""

import pandas  # noqa: F401
import prefect.flows
import prefect.task_engine  # noqa: F401
import pyarrow.compute
import pyarrow.parquet  # noqa: F401

import woodlot.compute.dask_executor
import woodlot.tasks.prefect.stage_task  # noqa: F401
