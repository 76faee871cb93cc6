"""Checks one batch against its contract with pandera. Uniqueness spans batches, and is not here."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.contracts.terms import ResolvedContract, build_pandera_schema
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.read.memory import to_raw_array
from woodlot.data.read.validation_errors import REQUIRED, RuleViolation
from woodlot.data.types.convert import TYPE_DESCRIPTIONS, convert
from woodlot.errors import InputError
from woodlot.schemas.columns import Column
from woodlot.schemas.contract import Rules

_COMPARISONS = (
    *("equal_to", "not_equal_to", "greater_than", "greater_than_or_equal_to", "less_than"),
    *("less_than_or_equal_to", "in_range", "isin", "notin"),
)
_WIDENING_SIGN = {"min_value": -1, "max_value": 1}


def _with_contract_format(column: Column) -> Column:
    """Return `column` for parsing a contract's values: default formats, but the same time zone."""
    retained = ("times", "zone", "timezone", "alike")
    parse_format: Any = {key: value for key, value in column.reading.items() if key in retained}
    return Column(column.name, column.type, reading=parse_format | {"mixed": True})


def convert_rules(column: Column, rules: Rules) -> dict[str, Any]:
    """Return the bounds, allowed values and pattern of `rules` in the type of `column`.

    Raises InputError if a rule does not suit that type.
    """
    label = f"The contract for column {quote_value(column.name)}"

    def convert_values(key: str, stated_values: Sequence[Any]) -> list[Any]:
        texts = [
            str(value).lower() if isinstance(value, bool) else str(value) for value in stated_values
        ]
        values, invalid_rows = convert(pa.array(texts, pa.string()), _with_contract_format(column))
        if len(invalid_rows):
            invalid_text = quote_value(texts[invalid_rows[0]])
            raise InputError(
                f"{label} has {key}: {invalid_text}, which is not {TYPE_DESCRIPTIONS[column.type]}."
            )
        return list(values.drop_null().to_pylist())

    converted: dict[str, Any] = {}
    for key, bound in (("min", rules.min), ("max", rules.max)):
        if bound is not None and column.type not in ("number", "datetime"):
            raise InputError(
                f"{label} has a {key}, but the column is read as a {column.type}.\n"
                "Add type: number or type: datetime, or use allowed."
            )
        if bound is not None and (values := convert_values(key, [bound])):
            converted[key] = values[0]
    if rules.allowed is not None:
        converted["allowed"] = convert_values("allowed", rules.allowed)
    if rules.pattern is not None:
        if column.parsed_type != "category":
            raise InputError(f"{label} has a pattern, which needs type: category or text.")
        try:
            converted["pattern"] = re.compile(rules.pattern)
        except re.error as error:
            raise InputError(f"{label} has a pattern that is not valid: {error}.") from error
    return converted


class Validator:
    """Checks the stated rules, and the implicit ones: types, a finite target, valid weights."""

    def __init__(
        self,
        columns: Sequence[Column],
        contract: ResolvedContract,
        target: str | None,
        weight: str | None,
    ) -> None:
        self.columns, self.terms, self.target, self.weight = columns, contract, target, weight
        self.stored = (
            build_pandera_schema(copy.deepcopy(contract.pandera)) if contract.pandera else None
        )

    def find_violations(self, rows: pa.Table) -> list[RuleViolation]:
        """Return the rule violations in `rows`."""
        import pandas as pd
        import pandera.pandas as pandera

        def to_pandas_type(arrow_type: pa.DataType) -> Any:
            return (
                pd.StringDtype("pyarrow")
                if arrow_type == pa.string()
                else pd.ArrowDtype(arrow_type)
            )

        # pandera takes milliseconds for each check of each batch, so it gets those that can fail.
        columns = {}
        for column in self.columns:
            values, rules = rows[column.name], self.terms.rules.get(column.name, Rules())
            checks = self._build_checks(pandera.Check, column, rules, values)
            nullable = rules.nullable and column.name != self.weight
            if column.type != "sparse" and (checks or (values.null_count and not nullable)):
                columns[column.name] = pandera.Column(None, checks, nullable=nullable)
        rows = rows.select(list(columns))
        frame = rows.to_pandas(types_mapper=to_pandas_type, use_threads=False)
        try:
            pandera.DataFrameSchema(columns).validate(frame, lazy=True, inplace=True)
        except pandera.errors.SchemaErrors as errors:
            return [_to_violation(error) for error in errors.schema_errors]
        return []

    def _build_checks(
        self, check: Any, column: Column, rules: Rules, values: pa.Array
    ) -> list[Any]:
        stated, arrow_type = convert_rules(column, rules), values.type
        # 0.1 as a float32 lies above 0.1 as a float64, so bounds take the column's precision.
        to_precision = (
            (lambda v: float(np.float32(v))) if arrow_type == pa.float32() else (lambda v: v)
        )
        checks = []
        bounded = stated.keys() & {"min", "max"} and values.null_count < len(values)
        extremes = pc.min_max(values) if bounded else None
        if (
            extremes is not None
            and "min" in stated
            and extremes["min"].as_py() < to_precision(stated["min"])
        ):
            checks.append(
                check.ge(to_precision(stated["min"]), error=f"is below the min of {rules.min}")
            )
        if (
            extremes is not None
            and "max" in stated
            and extremes["max"].as_py() > to_precision(stated["max"])
        ):
            checks.append(
                check.le(to_precision(stated["max"]), error=f"is above the max of {rules.max}")
            )
        if "allowed" in stated:
            allowed = [to_precision(value) for value in stated["allowed"]]
            checks.append(
                check.isin(allowed, error=f"is not one of {format_list(rules.allowed or ())}")
            )
        if pattern := stated.get("pattern"):
            anchored = f"(?:{pattern.pattern})$"
            checks.append(check.str_matches(anchored, error=f"does not match {pattern.pattern}"))
        if pa.types.is_floating(arrow_type) and rules.type == "integer":
            checks.append(check(lambda series: series == series.round(), error="is not whole"))
        if pa.types.is_floating(arrow_type) and column.name in (self.target, self.weight):
            checks.append(check(lambda series: series.abs() < np.inf, error="is not finite"))
        if column.name == self.weight:
            checks.append(check.ge(0, error="is negative, and a weight cannot be"))
        if self.stored is not None:
            schema_columns = [
                self.stored.columns[key] for key in self.terms.origins.get(column.name, ())
            ]
            is_float32 = arrow_type == pa.float32() or any(
                "float32" in str(schema_column.dtype).lower() for schema_column in schema_columns
            )
            for pandera_check in [
                *(c for group in schema_columns for c in group.checks),
                *self.stored.checks * bool(schema_columns),
            ]:
                checks.append(_convert_check(pandera_check, column, is_float32))
                checks[-1].error = f"fails the check {pandera_check.error or pandera_check.name}"
                checks[-1].n_failure_cases = None
        return checks


def _convert_check(check: Any, column: Column, is_float32: bool) -> Any:
    """Return the pandera `check` with its values in the type of `column`: 1 is "1" for
    categories.
    """
    if check.name not in _COMPARISONS:
        return copy.copy(check)
    stated = dict(check.statistics)
    for key, value in stated.items():
        is_collection = isinstance(value, list | tuple | set)
        if (
            column.type == "number"
            and isinstance(value, float)
            and key in _WIDENING_SIGN
            and np.isfinite(value)
        ):
            # A bound taken from the data may be a float32's, or off by pandas' parser.
            if check.name not in ("greater_than", "less_than") and all(
                stated.get(side, True) for side in ("include_min", "include_max")
            ):
                stated[key] += _WIDENING_SIGN[key] * abs(value) * (2**-23 if is_float32 else 1e-15)
        elif column.type == "number" and isinstance(value, int) and abs(value) >= 2**63:
            stated[key] = float(value)
        elif column.type != "number" and not key.startswith("include_"):
            arguments = list(value) if is_collection else [value]
            values, invalid_rows = convert(to_raw_array(arguments), _with_contract_format(column))
            if (
                column.parsed_type == "category"
            ):  # A file has True, or true, or 1.0, for the same value.
                spellings = (
                    [spelling for argument in arguments for spelling in _list_spellings(argument)]
                    if is_collection
                    else []
                )
                values = pa.array([*values.to_pylist(), *spellings], pa.string())
            if not len(invalid_rows):
                stated[key] = values.drop_null().to_pylist() if is_collection else values[0].as_py()
    return getattr(type(check), check.name)(**stated, ignore_na=check.ignore_na)


def _list_spellings(value: Any) -> list[str]:
    text = str(value)
    return [text, text.upper()] if isinstance(value, bool | float) else []


def _to_violation(error: Any) -> RuleViolation:
    name, reason = str(error.schema.name), error.reason_code.name
    cases = error.failure_cases
    if reason == "SERIES_CONTAINS_NULLS":
        return RuleViolation(name, REQUIRED, cases["index"].to_numpy(np.int64))
    if reason == "DATAFRAME_CHECK" and hasattr(cases, "columns") and cases["index"].notna().all():
        return RuleViolation(name, error.check.error, cases["index"].to_numpy(np.int64))
    raise InputError(
        f"The contract cannot be applied to column {quote_value(name)}, row by row: "
        f"{str(error).splitlines()[0][:300]}\nCheck that its rules suit the column's type."
    )
