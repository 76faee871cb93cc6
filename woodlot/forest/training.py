"""Trains a forest on a stored table, on threads or on a cluster, with or without GPUs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from woodlot import notices, progress
from woodlot.answers.calibration import Calibration
from woodlot.data.table import Table
from woodlot.data.types.free_text import note_text_as_category
from woodlot.errors import TransientError
from woodlot.executor import DEVICE, Executor
from woodlot.forest import cost_model, defaults, tree_cache
from woodlot.forest.assembly import assemble_model, needs_out_of_bag_evaluation
from woodlot.forest.grow.cpu.grower import divide_into_batches
from woodlot.forest.grow.protocol import KERNEL_VERSION, TreeParameters
from woodlot.forest.model import ForestModel
from woodlot.forest.parameters import resolve_tree_parameters
from woodlot.learning.learner import Learner
from woodlot.schemas.columns import Column
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.store import documents
from woodlot.trees import training_cache
from woodlot.trees.classes import validate_training_table
from woodlot.trees.devices import get_engine
from woodlot.trees.training_set import TrainingSet


@dataclass(frozen=True)
class ForestLearner(Learner[Table, ForestSettings, ForestModel]):
    """`cache` returns a key's directory, as `Store.get_cache_directory` does.

    `force` ignores its content.
    """

    cache: Callable[[str], str]
    force: bool = False
    calibration: Calibration | None = None
    """Fitted on a holdout beforehand, in place of one on the out-of-bag rows."""

    def fit(
        self,
        table: Table,
        settings: ForestSettings,
        executor: Executor,
        validation: HoldoutRule = RANDOM_ROWS,
    ) -> ForestModel:
        """Returns a forest of all rows. It is scored out of bag, so `validation` is unused."""
        validate_training_table(table, settings)
        note_text_as_category(table.columns)
        bins = defaults.resolve_bins(settings, table.rows, len(table.features))
        cells_key = training_cache.compute_key(table, bins)
        training_cache.prepare(table, bins, self.cache(cells_key), executor, self.force)
        data = training_cache.open_training_set(self.cache(cells_key))
        parameters = resolve_tree_parameters(settings, data)
        if settings.min_samples_leaf is None and parameters.min_leaf_rows > 1:
            notices.note(
                "leaf_size",
                f"Leaves hold at least {parameters.min_leaf_rows:,} rows (one for each "
                f"{defaults.FULL_TREE_ROWS:,} drawn), to bound the model. "
                "Set min_samples_leaf or max_depth to choose otherwise.",
            )

        directory = self.cache(
            "trees-"
            + documents.compute_digest([KERNEL_VERSION, cells_key, parameters.to_key()])[:32]
        )
        grown = (
            {} if self.force else tree_cache.read_finished_trees(directory, data, settings.trees)
        )
        if grown:
            notices.note(
                "trees_reused",
                f"{len(grown):,} of {settings.trees:,} trees come from an earlier run.",
            )
        remaining_trees = [tree for tree in range(settings.trees) if tree not in grown]
        grow = partial(tree_cache.grow_batch, self.cache(cells_key), parameters, directory)
        # Progress counts trees, of which a task grows several.
        progress.report("trees", len(grown), settings.trees)
        for batch in _grow(grow, remaining_trees, data, settings, parameters, executor):
            grown.update(tree_cache.read_batch(directory, batch))
            progress.report("trees", len(grown), settings.trees)

        columns = [table.get_column(name) for name in table.features]
        trees = [grown[tree].grown for tree in range(settings.trees)]
        if executor.device != "cpu" and needs_out_of_bag_evaluation(settings, parameters):
            work = partial(
                _assemble_on_worker,
                columns,
                self.cache(cells_key),
                settings,
                parameters,
                self.calibration,
            )
            ((model, collected_notices),) = executor.map(work, [directory])
            for notice in collected_notices:
                notices.emit_notices(notice)
            model = replace(model, nodes=tuple(entry.nodes for entry in trees))
        else:
            with training_cache.use_training_set(self.cache(cells_key)) as data:
                model = assemble_model(columns, data, settings, parameters, trees, self.calibration)
        engines = " and ".join(sorted({entry.engine for entry in grown.values()}))
        return replace(model, facts={**model.facts, "engine": engines})


def _grow(
    grow: Callable[[range], None],
    trees: list[int],
    data: TrainingSet,
    settings: ForestSettings,
    parameters: TreeParameters,
    executor: Executor,
) -> Iterator[range]:
    """Yields each batch once it is in the cache."""

    def divide_for_cpus(tree_indices: list[int], threads: int) -> list[range]:
        runs = cost_model.group_into_ranges(tree_indices)
        return [
            entry
            for run in runs
            for entry in divide_into_batches(run, data.rows, parameters, threads, 4)
        ]

    def run_batches(batch_executor: Executor, tree_batches: list[range]) -> Iterator[range]:
        return (
            batch
            for _, batch in zip(batch_executor.map(grow, tree_batches), tree_batches, strict=True)
        )

    if executor.device == "cpu":
        yield from run_batches(executor, divide_for_cpus(trees, executor.threads))
        return
    cpu_executor = executor.cpu_executor
    cpu_tree_count = cost_model.count_cpu_trees(
        len(trees), executor.workers, cpu_executor.threads if cpu_executor else 0
    )
    seconds = cost_model.estimate_tree_seconds(
        data.rows, len(data.features), data.targets.classes, settings
    )
    # Two at once: one grows while the other is written.
    on_gpus = run_batches(
        executor.limit_concurrency(2),
        cost_model.divide_into_gpu_batches(trees[cpu_tree_count:], executor.workers, seconds),
    )
    if not (cpu_executor and cpu_tree_count):
        yield from on_gpus
        return
    on_cores = run_batches(
        cpu_executor, divide_for_cpus(trees[:cpu_tree_count], cpu_executor.threads)
    )
    stopped = threading.Event()
    with ThreadPoolExecutor(1) as background:
        cpu_future = background.submit(
            lambda: list(takewhile(lambda _: not stopped.is_set(), on_cores))
        )
        try:
            yield from on_gpus
            yield from cpu_future.result()
        finally:
            stopped.set()


def _assemble_on_worker(
    columns: Sequence[Column],
    cells_directory: str,
    settings: ForestSettings,
    parameters: TreeParameters,
    calibration: Calibration | None,
    directory: str,
) -> tuple[ForestModel, list[notices.Notice]]:
    """Returns the model without its trees, which the caller has, and the notices raised."""
    data = training_cache.open_training_set(cells_directory, get_engine(DEVICE.get()))
    grown = tree_cache.read_finished_trees(directory, data, settings.trees)
    if len(grown) < settings.trees:
        raise TransientError(f"Some trees in {directory} have been lost.\nRun the pipeline again.")
    trees = [grown[tree].grown for tree in range(settings.trees)]
    with notices.collect() as collected_notices:
        model = assemble_model(columns, data, settings, parameters, trees, calibration)
    return replace(model, nodes=()), list(collected_notices)
