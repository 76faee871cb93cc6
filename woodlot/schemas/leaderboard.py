"""Ranks models that were scored on the same rows, with each one's difference from the best."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import pstdev
from typing import Any, NotRequired, TypedDict

from woodlot.schemas.metrics import LOSS_METRICS, LOWER_IS_BETTER
from woodlot.schemas.summary import Summary
from woodlot.units import format_metric

GROUPS = 20
_T_95 = 2.093  # With GROUPS - 1 degrees of freedom.
_METRIC_PARAMETERS = {
    "tweedie_deviance": "tweedie_power",
    "pinball_loss": "quantiles",
    "huber_loss": "huber_delta",
}
_EXTRA_METRICS = ("auc", "accuracy", "log_loss", "rmse", "mae", "r2")


class LeaderboardEntry(TypedDict):
    name: str
    metrics: dict[str, float]
    difference: float
    """Its value less the best one's."""
    interval: list[float]
    """The paired 95% interval of the difference. Empty for the best, or with too few rows."""


class Leaderboard(TypedDict):
    metric: str
    scored_on: str
    models: list[LeaderboardEntry]
    stage: NotRequired[str]
    """The `auto` stage that compared the models, unless `evaluate` stages scored them."""


def build_leaderboards(
    stages: Mapping[str, Any], summaries: Mapping[str, Summary]
) -> list[Leaderboard]:
    """Return a leaderboard for each set of comparable scores in the stages' `summaries`.

    `stages` are the pipeline's raw settings.
    """
    boards: list[Leaderboard] = []
    by_scored_rows = defaultdict(list)
    for name, summary in summaries.items():
        if "scored_rows" in summary:
            by_scored_rows[summary["scored_rows"]].append(name)
        if comparison := summary.get("comparison"):
            metric, entries = comparison["metric"], comparison["families"]
            scores = {
                entry["family"] + " (kept)" * (entry is entries[0]): Summary(
                    metrics={metric: entry["value"]},
                    replicates={metric: entry.get("replicates", [])},
                )
                for entry in entries
            }
            boards.append({**_rank_models(scores, metric, comparison["scored_on"]), "stage": name})
    for names in by_scored_rows.values():
        scores = {str(stages[name]["model"]): summaries[name] for name in names}
        losses = [summaries[name].get("loss") or {} for name in names]
        own_metric = (
            LOSS_METRICS.get(losses[0].get("name", ""))
            if losses.count(losses[0]) == len(losses)
            else None
        )
        requested = (stages[name].get("metric") for name in names)
        preferred = [
            *(metric for metric in requested if is_comparable(metric, losses)),
            own_metric,
            "log_loss",
            "rmse",
        ]
        shared = (
            candidate
            for candidate in preferred
            if all(candidate in score["metrics"] for score in scores.values())
        )
        if len(scores) > 1 and (ranking_metric := next(shared, None)):
            boards.append(_rank_models(scores, ranking_metric, summaries[names[0]]["scored_on"]))
    return [board for board in boards if len(board["models"]) > 1]


def is_comparable(metric: str | None, losses: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether the models with `losses` give `metric` the same parameter, if it has one."""
    parameter = _METRIC_PARAMETERS.get(metric or "", "")
    return all(loss.get(parameter) == losses[0].get(parameter) for loss in losses)


def compute_paired_interval(new: Summary, old: Summary, metric: str) -> list[float]:
    """Return the 95% interval of `metric` in `new` less that in `old`, which scored the same rows.

    It is empty if either has no replicates of `metric`.
    """
    new_replicates, old_replicates = (
        scores.get("replicates", {}).get(metric) for scores in (new, old)
    )
    if not (new_replicates and old_replicates):
        return []
    margin = _T_95 * pstdev(a - b for a, b in zip(new_replicates, old_replicates, strict=True))
    difference = new["metrics"][metric] - old["metrics"][metric]
    return [difference - margin, difference + margin]


def _rank_models(scores: Mapping[str, Summary], metric: str, scored_on: str) -> Leaderboard:
    sign = 1 if metric in LOWER_IS_BETTER else -1
    order = sorted(scores, key=lambda name: sign * scores[name]["metrics"][metric])
    best, models = scores[order[0]], list[LeaderboardEntry]()
    for name in order:
        score = scores[name]
        models.append(
            {
                "name": name,
                "metrics": score["metrics"],
                "difference": score["metrics"][metric] - best["metrics"][metric],
                "interval": [] if score is best else compute_paired_interval(score, best, metric),
            }
        )
    return {"metric": metric, "scored_on": scored_on, "models": models}


def format_leaderboard_rows(board: Leaderboard) -> Iterator[Sequence[str]]:
    """Yield a header row, then a row of text cells for each model of `board`."""
    metric, best = board["metric"], board["models"][0]
    others = [name for name in _EXTRA_METRICS if name in best["metrics"] and name != metric]
    yield "model", metric, "against the best", "95% interval", *others, ""
    for entry in board["models"]:
        interval = entry["interval"]
        yield (
            entry["name"],
            format_metric(entry["metrics"][metric]),
            ""
            if entry is best
            else "+" * (entry["difference"] > 0) + format_metric(entry["difference"]),
            " to ".join(map(format_metric, interval)),
            *(format_metric(entry["metrics"].get(name)) for name in others),
            "could be chance" if interval and interval[0] <= 0 <= interval[1] else "",
        )
