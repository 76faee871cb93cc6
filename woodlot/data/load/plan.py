"""Everything that a load decides before it reads all the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from woodlot.data import derived, names
from woodlot.data.contracts.terms import ResolvedContract, resolve_contract
from woodlot.data.contracts.validation import convert_rules
from woodlot.data.formatting import quote_value
from woodlot.data.load import roles
from woodlot.data.load.derivation import Derivation, DerivationPlan
from woodlot.data.load.roles import Roles
from woodlot.data.read.dataset import Dataset, open_dataset
from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats.delimited import DelimitedReader
from woodlot.data.table import Table
from woodlot.data.types.inference import Hints
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.schemas.columns import Column
from woodlot.schemas.contract import Rules
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.stages.load import Load


@dataclass(frozen=True)
class Plan:
    """How to load a dataset. Column names are as in the files until parts are written."""

    dataset: Dataset
    roles: Roles
    terms: ResolvedContract
    hints: Hints
    renames: Mapping[str, str] = field(default_factory=dict)
    deriving: DerivationPlan = field(default_factory=DerivationPlan)

    @property
    def names(self) -> list[str]:
        """The columns to read: the table's, then any that only the contract or `where` needs."""
        return self.deriving.list_raw_columns(
            [*self.roles.names, *self.terms.rules, *self.deriving.where_reads]
        )

    def build_derivation(self, raw_columns: Sequence[Column]) -> Derivation:
        """Return the typed derivation for `raw_columns`.

        Raise InputError on a wrong result type.
        """
        derivation = self.deriving.build_derivation(raw_columns).select_columns(
            [*self.roles.names, *self.terms.rules]
        )
        for column in derivation.columns:
            stated = self.hints.stated.get(column.name, column.type)
            if stated.replace("integer", "number").replace("text", "category") != column.type:
                raise InputError(
                    f"derive.{column.name} gives a {column.type}, but its role or the contract "
                    f"needs a {stated}.\nCast it in the expression."
                )
        return derivation

    def check(self, columns: Sequence[Column]) -> None:
        """Raise InputError if a contract rule does not suit the type of one of `columns`."""
        for column in columns:
            if column.name in self.terms.rules:
                convert_rules(column, self.terms.rules[column.name])


def with_names_of(dataset: Dataset, options: ReadOptions) -> ReadOptions:
    """Return `options`, with their column names spelt as in `dataset`."""

    def resolve_names(by_column: Mapping[str, object], role: str) -> dict[str, object]:
        return {
            names.require(name, dataset.askable, role, dataset.display_name): value
            for name, value in by_column.items()
        }

    missing = (
        resolve_names(options.missing, "missing") if isinstance(options.missing, dict) else None
    )
    changes = {
        "types": resolve_names(options.types, "types"),
        "missing": missing or options.missing,
    }
    return options.model_copy(update=changes)


def _has_codes(column: Column) -> bool:
    return any(name[0].isdigit() for name in column.categories)


def make_plan(
    settings: Load,
    executor: Executor,
    like: Table | None = None,
    sources: Sequence[SourceFile] | Dataset | None = None,
) -> Plan:
    """Return the plan for `settings`, opening the files on `executor`.

    `like` is a table whose roles and types to follow. `sources` are the files or the dataset, if
    already resolved.
    """
    expected = list(Roles.from_table(like).names) if like else list(filter(None, [settings.target]))
    if isinstance(sources, Dataset):
        dataset = sources
    else:
        dataset = open_dataset(
            sources or settings.source, settings.to_read_options(), executor, expected
        )
        dataset = replace(dataset, skips_subtotals=True)
    options = with_names_of(dataset, settings.to_read_options())
    renames: dict[str, str] = {}
    known_columns: dict[str, Column] = {}
    if like is None:
        derivation_plan = DerivationPlan.from_settings(settings, dataset.askable, settings.derive)
        extended = replace(dataset, names=(*dataset.names, *derivation_plan.expressions))
        terms = resolve_contract(settings.contract, extended)
        column_roles = roles.choose_roles(settings, extended)
        derivation_plan.reject_target_leakage(column_roles.features, column_roles.target)
    else:
        column_roles, renames = roles.inherit_roles(like, dataset)
        inherited = {
            key: text
            for key, text in derived.list_expressions(like.columns).items()
            if key in renames
        }
        raw = [
            name for name in dataset.askable if name in renames or not names.find(name, inherited)
        ]
        derivation_plan = DerivationPlan.from_settings(
            settings, [name for name in raw if name not in inherited], inherited
        )
        extended = replace(dataset, names=tuple(dict.fromkeys([*dataset.names, *inherited])))
        terms = resolve_contract(settings.contract, extended)
        source_names = {
            source.name
            for source in derived.list_raw_columns([c for c in like.columns if c.sources])
        }
        known_columns = {
            file_name: replace(column, name=file_name, type=column.parsed_type, profile={})
            for file_name, name in renames.items()
            if name not in inherited and (name not in like.ids or name in source_names)
            for column in [like.get_column(name)]
        }
        # Workers need categories only to spell typed cells, codes and labels as in training.
        if all(isinstance(reader, DelimitedReader) for reader in dataset.readers):
            known_columns = {
                key: c if key == column_roles.target or _has_codes(c) else replace(c, categories=())
                for key, c in known_columns.items()
            }
    column_roles = column_roles.with_source_columns(
        derivation_plan.list_raw_columns(column_roles.names)
    )
    stated: dict[str, str] = {
        key: rules.type for key, rules in terms.rules.items() if rules.type is not None
    }
    for name, stated_type in options.types.items():
        if stated.setdefault(name, stated_type) != stated_type:
            raise InputError(
                f"Column {quote_value(name)} is {stated[name]} in the contract, but {stated_type} "
                f"under types."
            )
    if column_roles.weight is not None:
        stated.setdefault(column_roles.weight, "number")
    if column_roles.target is not None and settings.task == "regress":
        stated.setdefault(column_roles.target, "number")
    integer_rules = {
        key: Rules(type="integer")
        for key, stated_type in options.types.items()
        if stated_type == "integer"
    }
    integer_rules |= {
        key: terms.rules[key].model_copy(update={"type": "integer"})
        for key in integer_rules.keys() & terms.rules.keys()
    }
    terms = replace(terms, rules={**terms.rules, **integer_rules})
    hints = Hints(
        options, known_columns, stated, verbatim=column_roles.ids, target=column_roles.target
    )
    return Plan(dataset, column_roles, terms, hints, renames, derivation_plan)
