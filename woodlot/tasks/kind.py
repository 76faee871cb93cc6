"""The definition of a stage kind: a settings class, a function, and the rules for reuse."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from woodlot.executor import Executor
from woodlot.schemas.facts import Facts
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.stage import Stage
from woodlot.schemas.summary import Summary
from woodlot.store.artifacts import Reference, Store

if TYPE_CHECKING:
    from woodlot.compute.gpu.engine import EngineChoice, GpuRequirements
    from woodlot.data.connectors.base import Snapshot
    from woodlot.data.table import Table
    from woodlot.models.interface import Model


@dataclass(frozen=True)
class Context:
    """What a running stage receives in addition to its settings."""

    name: str
    inputs: Mapping[str, Reference]
    """The stage's inputs, by the name of the setting that refers to each."""
    folder: str
    """An empty output directory. It becomes the artifact if the stage succeeds."""
    store: Store
    executor: Executor
    engine: "EngineChoice"
    prepared: "Prepared"
    run: str
    force: bool = False
    """Whether work cached by earlier runs must be done again."""

    def table(self, setting: str) -> "Table":
        """Open and return the input table that `setting` refers to."""
        from woodlot.data.table import Table

        return Table.open(self.inputs[setting].folder)


@dataclass(frozen=True)
class Outcome:
    """A stage's result."""

    headline: str
    """One line for the terminal."""
    outputs: Mapping[str, Reference] = field(default_factory=dict)
    summary: Summary = field(default_factory=Summary)
    """Small JSON values, of any name. `rows`, `metrics` and `exports` go into the run's result."""

    @classmethod
    def trained(cls, model: "Model", folder: str, rows: int) -> "Outcome":
        """Return the outcome of a stage that saved `model`, trained on `rows` rows, in `folder`."""
        description = model.describe()
        outputs = {"": Reference("model", folder, model.digest)}
        summary = Summary(rows={"train": rows}, model=description)
        headline = f"{description['summary']}, from {rows:,} rows"
        if calibration := description.get("calibration"):
            calibration_text = "calibrated" if calibration["level"] is None else "with an interval"
            headline += f"; {calibration_text} on {calibration['rows']}"
        return cls(headline, outputs, summary)

    def with_summary(self, entries: Summary) -> "Outcome":
        """Return a copy with `entries` added to the summary."""
        return replace(self, summary=self.summary | entries)


@dataclass(frozen=True)
class Prepared:
    """What is known of a stage in the caller's process, before any cluster starts."""

    sources: Mapping[str, str] = field(default_factory=dict)
    """The hash or generation of each external file that it reads. Part of the stage's key."""
    origins: Mapping[str, str] = field(default_factory=dict)
    """Managed datasets that named those files, each with its node in the service's lineage."""
    facts: Facts = field(default_factory=Facts)
    files: Sequence[str] = ()
    """The data files among its sources, in order."""
    code: Mapping[str, int | str] = field(default_factory=dict)
    """Versions of other kinds that it runs, and values that affect its result. In its key."""
    trainer: "tuple[Stage, Prepared] | None" = None
    """The stage that trains its model, for a later stage that retrains it on other rows."""
    snapshots: Mapping[str, "Snapshot"] = field(default_factory=dict)
    """The version of each database or lakehouse table that it reads, by address."""

    @property
    def relations(self) -> list[str]:
        """Identifiers of the database tables that it reads."""
        return sorted({name for item in self.snapshots.values() for name in item.relations})

    @classmethod
    def after(cls, inputs: Mapping[str, "Prepared"]) -> "Prepared":
        """Return the merged facts of `inputs`, for a stage that passes them on unchanged."""
        defaults = vars(Facts())
        input_facts = (
            item for prepared in inputs.values() for item in vars(prepared.facts).items()
        )
        facts = Facts(**{name: fact for name, fact in input_facts if fact != defaults[name]})
        rules = (prepared.facts.holdout for prepared in inputs.values())
        return cls(facts=replace(facts, holdout=reduce(HoldoutRule.merge, rules, RANDOM_ROWS)))


@dataclass(frozen=True)
class Kind:
    """An entry in the registry of stage kinds. Its module defers heavy imports to its functions."""

    settings: type[Stage]
    run: Callable[[Any, Context], Outcome]
    """Called with the settings, on a worker. May be called again after a worker is lost."""
    version: int = 1
    """Increment it whenever the same settings and inputs would give a different result."""
    prepare: Callable[[Any, Mapping[str, Prepared]], Prepared] | None = None
    """Validates early. Takes the settings, and each input's `Prepared`.

    Without it, a stage that outputs no table passes its inputs' `facts` on.
    """
    deliver: Callable[[Any, Outcome], Outcome] | None = None
    """Copies results to the user's output files.

    Runs in the caller's process once the run's checks have passed, also for a reused stage.
    """
    reusable: bool = True
    """False for a stage that must run every time."""
    effect: bool | None = None
    """Whether `run` has a side effect outside the store, and so waits for the run's checks.

    None means `not reusable`.
    """
    writes: Callable[[Any], Iterable[str]] = lambda settings: filter(
        None, [getattr(settings, "out", None)]
    )
    """Returns the output files for the settings. The run may not also read any of them."""
    outputs_vary: bool = False
    """Whether it may leave out an output that its settings class declares."""
    uses_engine: bool = False
    """Whether the result depends on the choice of engine. `cpu` and `cuda` count as one."""
    gpu: "GpuRequirements | Callable[[Any], GpuRequirements | None] | None" = None
    """What it needs in order to run on a GPU, if it can. It may be a function of the settings."""
    memory: Callable[[Any, Facts, int], int | None] | None = None
    """Bytes that a worker needs, from the settings, the prepared facts and its threads."""
    disk: Callable[[Any, Facts], int | None] | None = None
    """Bytes that it writes, from the settings and the prepared facts."""
    work: Callable[[Any, Facts], str] | None = None
    """Describes the amount of work for `woodlot plan`, from the settings and the prepared facts."""
    smaller: Callable[[Any, Facts], Iterable[Mapping[str, Any]]] | None = None
    """Yields settings changes in order of decreasing memory, to suggest if it does not fit."""
    also_reads: Callable[[Mapping[str, Reference], Store], Mapping[str, str]] | None = None
    """Returns digests of what it reads through its inputs, by description. Part of its key."""
    review: Callable[[Any, Outcome, Iterable[Stage]], None] | None = None
    """Checks the outcome before delivery, also after reuse. Also takes all the pipeline's stages.
    """
    again: Callable[[Any, Summary], Stage] | None = None
    """Takes its settings and summary, and returns settings that repeat its choices in a refit."""
    scores_model: bool = False
    """Whether it predicts with its `model`, on the GPU if that is where the model was trained."""

    def get_gpu_requirements(self, settings: Stage) -> "GpuRequirements | None":
        """Return the GPU requirements for `settings`, or None if the stage cannot use a GPU."""
        return self.gpu(settings) if callable(self.gpu) else self.gpu
