"""Sets two runs or two versions side by side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from woodlot.dashboard.index import Snapshot
from woodlot.dashboard.subjects import Evaluation, Subject, find_subject
from woodlot.errors import InputError
from woodlot.schemas.leaderboard import compute_paired_interval, is_comparable
from woodlot.schemas.metrics import BY_TASK, LOWER_IS_BETTER, depends_on_positive_class

_MAX_IMPORTANCES = 30
_RANKABLE_METRICS = frozenset(name for names in BY_TASK.values() for name in names)


class ValuePair(NamedTuple):
    """The values of `name` in the old and the new subject. None where one lacks it."""

    name: str
    old: Any
    new: Any

    @property
    def is_changed(self) -> bool:
        return bool(self.old != self.new)


class MetricPair(NamedTuple):
    name: str
    old: float | None
    new: float | None
    difference: float | None = None
    """None if the two values do not measure the same quantity."""
    interval: Sequence[float] = ()
    """The paired 95% interval of `difference`, if both were scored on the same rows."""
    conclusion: str = ""


def build_comparison(snapshot: Snapshot, addresses: Sequence[str], baseline: str) -> dict[str, Any]:
    """Return the template's variables for the two runs or versions at `addresses`.

    Differences are from the one named `baseline`, or else from the older one.
    """
    if len(addresses) != 2:
        raise InputError(
            f"A comparison takes two runs or two versions, not {len(addresses)}.\n"
            "Select two in the list."
        )
    old, new = subjects = sorted(
        (find_subject(snapshot, address) for address in addresses),
        key=lambda subject: (subject.name != baseline, subject.created),
    )
    if type(old) is not type(new):
        raise InputError(
            "A run cannot be compared with a version.\n"
            "A version's page links to its run: compare that one."
        )
    evaluations = _select_evaluations(old, new)
    models = [
        subject.describe_model(evaluation)
        for subject, evaluation in zip(subjects, evaluations, strict=True)
    ]
    settings = [
        {
            f"{stage}.{name}": value
            for stage, values in subject.provenance.settings.items()
            for name, value in values.items()
        }
        for subject in subjects
    ]
    importances: list[tuple[str, dict[str, float]]] = [
        next(iter(model.get("importances", {}).items()), ("", {})) for model in models
    ]
    importance_pairs = sorted(
        _pair_values(*(values for _, values in importances)),
        key=lambda pair: -max(abs(pair.old or 0), abs(pair.new or 0)),
    )
    return {
        "subjects": subjects,
        "evaluations": evaluations,
        "models": models,
        "has_same_rows": _has_same_rows(*evaluations),
        "metrics": list(_iter_metric_pairs(evaluations, models)),
        "settings": _pair_values(*settings),
        "sources": _pair_values(old.provenance.sources, new.provenance.sources),
        "row_counts": _pair_values(old.provenance.row_counts, new.provenance.row_counts),
        "importance_methods": [method for method, _ in importances],
        "importances": importance_pairs[:_MAX_IMPORTANCES],
        "importance_count": len(importance_pairs),
    }


def _pair_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[ValuePair]:
    return [ValuePair(name, old.get(name), new.get(name)) for name in {**old, **new}]


def _has_same_rows(old: Evaluation | None, new: Evaluation | None) -> bool:
    if old is None or new is None or "scored_rows" not in old.scores:
        return False
    return old.scores["scored_rows"] == new.scores.get("scored_rows")


def _select_evaluations(old: Subject, new: Subject) -> list[Evaluation | None]:
    """Prefer two that share held-out rows, as only those can be tested against each other."""
    candidates = (  # A run may also score other models than its own, such as a baseline.
        [item for item in evaluations if item.model_label == evaluations[0].model_label]
        for evaluations in (old.evaluations, new.evaluations)
    )
    for pair in product(*candidates):
        if _has_same_rows(*pair) and not pair[0].has_training_rows:
            return list(pair)
    return [next(iter(subject.evaluations), None) for subject in (old, new)]


def _iter_metric_pairs(
    evaluations: Sequence[Evaluation | None], models: Sequence[Mapping[str, Any]]
) -> Iterator[MetricPair]:
    old, new = evaluations
    values = (evaluation.scores["metrics"] if evaluation else {} for evaluation in evaluations)
    for name, old_value, new_value in _pair_values(*values):
        pair = MetricPair(name, old_value, new_value)
        if old is None or new is None or None in (old_value, new_value):
            yield pair
        elif reason := _find_incomparable_reason(name, old, new, models):
            yield pair._replace(conclusion=reason)
        else:
            is_paired = _has_same_rows(old, new)
            interval = compute_paired_interval(new.scores, old.scores, name) if is_paired else []
            conclusion = _interpret_interval(name, interval) if interval else ""
            yield MetricPair(
                name, old_value, new_value, new_value - old_value, interval, conclusion
            )


def _find_incomparable_reason(
    metric: str, old: Evaluation, new: Evaluation, models: Sequence[Mapping[str, Any]]
) -> str | None:
    def is_different(key: str) -> bool:
        return len({str(model[key]) for model in models if key in model}) > 1

    if is_different("target"):
        return "different targets"
    if is_different("horizon"):
        return "different horizons"
    if metric in ("coverage", "interval_width") and len(set(map(_get_level, models))) > 1:
        return "different interval levels"
    if old.has_training_rows != new.has_training_rows:
        return "one is a training score"
    if not is_comparable(metric, [item.scores.get("loss") or {} for item in (old, new)]):
        return "different loss parameters"
    class_count = len(old.scores.get("figures", {}).get("per_class", ()))
    has_other_positive = models[0].get("positive") != models[1].get("positive")
    if has_other_positive and depends_on_positive_class(metric, class_count):
        return "different positive classes"
    return None


def _get_level(model: Mapping[str, Any]) -> float | None:
    level: float | None = (model.get("calibration") or {}).get("level", model.get("interval"))
    return level


def _interpret_interval(metric: str, interval: Sequence[float]) -> str:
    low, high = interval
    if low <= 0 <= high:
        return "equal" if low == high else "could be chance"
    if metric not in _RANKABLE_METRICS:
        return "B is higher" if low > 0 else "B is lower"
    return "B is better" if (high < 0) == (metric in LOWER_IS_BETTER) else "B is worse"
