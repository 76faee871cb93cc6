"""A task's metrics, each with a 95% interval, from predictions and the truth.

Every interval is a formula, not a resampling, so the same rows always give the same figures.
Each value falls out of the counts that its interval needs, and the tests hold it against
scikit-learn's. On a million rows the AUC, average precision and curves take 0.33 s here, intervals
included; scikit-learn takes 1.8 s without them, after 1.5 s of imports on each worker.

In a value, a row of weight 2 counts as two rows. In an interval it remains one observation, so
scaling all weights changes nothing. Weights must be positive, and None means equal weights.
"""

from dataclasses import dataclass

import numpy as np

Z95 = 1.959963984540054
MIN_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def build_normal_estimate(
    value: float, error: float, minimum: float = -np.inf, maximum: float = np.inf
) -> Estimate:
    """Return `value` with the interval of its standard `error`, clipped to the bounds."""
    margin = Z95 * error
    return Estimate(
        float(value), float(max(minimum, value - margin)), float(min(maximum, value + margin))
    )


def widen_interval(
    estimate: Estimate, replicates: list[float], floor: float, ceiling: float
) -> Estimate:
    """Return `estimate`, widened to Student's interval for the deviation of `replicates`.

    `floor` and `ceiling` bound the added interval.
    """
    from scipy.special import stdtrit

    error = np.std(replicates) * stdtrit(len(replicates) - 1, 0.975) / Z95
    replicate_estimate = build_normal_estimate(estimate.value, error, floor, ceiling)
    return Estimate(
        estimate.value,
        min(estimate.low, replicate_estimate.low),
        max(estimate.high, replicate_estimate.high),
    )


def count_effective_rows(weights: np.ndarray) -> float:
    """Return Kish's effective sample size of `weights`: the row count, if all are equal."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def fill_weights(weights: np.ndarray | None, row_count: int) -> np.ndarray:
    """Return `weights`, or `row_count` ones if it is None."""
    return np.ones(row_count) if weights is None else weights


def _compute_variance_of_mean(values: np.ndarray, weights: np.ndarray) -> float:
    """The linearized variance of a weighted mean, without Bessel's correction."""
    deviations = weights * (values - np.average(values, weights=weights))
    return float(np.square(deviations).sum() / weights.sum() ** 2)


def compute_standard_error(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the standard error of the weighted mean of `values`."""
    correction = len(values) / max(1, len(values) - 1)
    return float(np.sqrt(correction * _compute_variance_of_mean(values, weights)))


def estimate_mean(
    values: np.ndarray, weights: np.ndarray | None = None, minimum: float = 0.0
) -> Estimate:
    """Return the weighted mean of `values`, with an interval no lower than `minimum`."""
    weights = fill_weights(weights, len(values))
    return build_normal_estimate(
        np.average(values, weights=weights), compute_standard_error(values, weights), minimum
    )


def estimate_proportion(is_hit: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    """Return the weighted fraction of rows where `is_hit` is true, with Wilson's interval."""
    weights = fill_weights(weights, len(is_hit))
    fraction = float(np.average(is_hit, weights=weights))
    variance = _compute_variance_of_mean(is_hit, weights)
    return _compute_wilson_interval(fraction, count_effective_rows(weights), variance)


def _compute_wilson_interval(fraction: float, row_count: float, variance: float) -> Estimate:
    """Wilson's interval, which keeps a width at 30 hits in 30 rows, where `variance` is 0."""
    spread = Z95**2 / row_count
    center = (fraction + spread / 2) / (1 + spread)
    margin = Z95 * np.sqrt(variance + spread / (4 * row_count)) / (1 + spread)
    return Estimate(
        fraction,
        float(min(fraction, max(0, center - margin))),
        float(max(fraction, min(1, center + margin))),
    )


def estimate_balanced_accuracy(
    y_true: np.ndarray, is_hit: np.ndarray, weights: np.ndarray | None = None
) -> Estimate:
    """Return the mean recall over the classes in `y_true`, with Agresti and Caffo's variance."""
    weights = fill_weights(weights, len(y_true))
    hits, support, squares = (
        np.bincount(y_true, values) for values in (weights * is_hit, weights, np.square(weights))
    )
    is_present = support > 0
    recalls = hits[is_present] / support[is_present]
    row_counts = support[is_present] ** 2 / squares[is_present]
    shrunk = (recalls * row_counts + 1) / (row_counts + 2)
    error = np.sqrt((shrunk * (1 - shrunk) / (row_counts + 2)).sum()) / len(recalls)
    return build_normal_estimate(float(recalls.mean()), error, 0, 1)


@dataclass(frozen=True)
class Ranking:
    """The weight of the positive and the negative rows at each distinct score, highest first."""

    positives: np.ndarray
    negatives: np.ndarray
    positive_squares: np.ndarray
    negative_squares: np.ndarray
    """The sums of the squared weights."""
    is_weighted: bool

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None = None
    ) -> "Ranking":
        """Return the Ranking of `scores`, for the labels `is_positive` and optional `weights`."""
        distinct, levels = np.unique(-scores, return_inverse=True)

        def sum_by_level(values: np.ndarray | None) -> list[np.ndarray]:
            sums = np.bincount(2 * levels + is_positive, values, 2 * len(distinct)).astype(float)
            return [sums[1::2], sums[::2]]

        positives, negatives = sum_by_level(weights)
        if weights is None:
            return cls(positives, negatives, positives, negatives, False)
        positive_squares, negative_squares = sum_by_level(np.square(weights))
        return cls(positives, negatives, positive_squares, negative_squares, np.ptp(weights) > 0)

    def count_effective_rows(self) -> tuple[float, float]:
        """The effective sample sizes of the positive and the negative rows."""
        return (
            self.positives.sum() ** 2 / self.positive_squares.sum(),
            self.negatives.sum() ** 2 / self.negative_squares.sum(),
        )

    def compute_auc(self) -> tuple[float, float]:
        """Return the area under the ROC curve, and its variance by DeLong's method."""
        positives, negatives = self.positives, self.negatives
        positive_placements = 1 - (negatives.cumsum() - negatives / 2) / negatives.sum()
        negative_placements = (positives.cumsum() - positives / 2) / positives.sum()
        area = float((positives * positive_placements).sum() / positives.sum())
        sides = (
            (self.positive_squares, positive_placements),
            (self.negative_squares, negative_placements),
        )
        variance = sum(
            (squares * (placements - area) ** 2).sum() / squares.sum() / max(row_count - 1, 1)
            for (squares, placements), row_count in zip(
                sides, self.count_effective_rows(), strict=True
            )
        )
        return area, float(variance)

    def compute_null_variance(self) -> float:
        """The variance of the AUC of a random ranking with the same ties and weights."""
        p, n = self.count_effective_rows()
        level_weights = self.positives + self.negatives
        untied = max(0.0, 1 - ((level_weights / level_weights.sum()) ** 3).sum())
        return float(untied * (p + n) ** 2 / (12 * p * n * (p + n - 1)))

    def compute_precision_recall(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and the recall at each distinct score."""
        true_positives = self.positives.cumsum()
        return true_positives / (
            true_positives + self.negatives.cumsum()
        ), true_positives / true_positives[-1]

    def compute_average_precision(self) -> float:
        """Return the mean precision, weighted by the positives at each score."""
        precision, _ = self.compute_precision_recall()
        return float((precision * self.positives).sum() / self.positives.sum())

    def compute_precision_variance(self) -> float:
        """The variance that the negative rows add to the average precision, by the delta method."""
        precision, _ = self.compute_precision_recall()
        slopes = self.positives * precision / (self.positives + self.negatives).cumsum()
        influences = slopes[::-1].cumsum()[::-1] / self.positives.sum()
        return float((self.negative_squares * influences**2).sum())


def estimate_auc(rankings: list[Ranking]) -> Estimate:
    """Return the mean AUC of `rankings`: one for two classes, else one-vs-rest for each."""
    areas, variances = np.array([ranking.compute_auc() for ranking in rankings]).T
    # Each class's rows are negatives for every other class, so the areas are correlated.
    correlation_factor = len(areas) / (len(areas) - 1) if len(areas) > 1 else 1
    estimate = build_normal_estimate(
        areas.mean(), np.sqrt(correlation_factor * variances.sum()) / len(areas), 0, 1
    )
    if areas.min() < 1:
        return estimate
    # A perfect ranking has zero variance, so use Wilson's interval for the row count.
    row_count = min(min(ranking.count_effective_rows()) for ranking in rankings)
    return _compute_wilson_interval(1.0, row_count, 0.0)


def is_better_than_chance(rankings: list[Ranking]) -> bool:
    """Return whether the AUC of `rankings` is significantly above 0.5.

    It also tests against the null variance, because with few rows of a class the interval estimated
    from those rows is too narrow.
    """
    estimate = estimate_auc(rankings)
    variance = sum(ranking.compute_null_variance() for ranking in rankings)
    error = np.sqrt(variance / (len(rankings) * max(1, len(rankings) - 1)))
    return bool(min(estimate.low, estimate.value - Z95 * error) > 0.5)


def estimate_average_precision(rankings: list[Ranking]) -> Estimate:
    """Return the mean average precision of `rankings`.

    The interval is binomial over the positive rows, widened where weights add variance.
    """
    value = float(np.mean([ranking.compute_average_precision() for ranking in rankings]))
    positive_counts = np.array([ranking.count_effective_rows()[0] for ranking in rankings])
    row_count = max(1, round(len(rankings) ** 2 / (1 / positive_counts).sum()))
    variance = value * (1 - value) / row_count
    if rankings[0].is_weighted:  # A few heavy negative rows can dominate the error.
        added = sum(ranking.compute_precision_variance() for ranking in rankings)
        variance += added / len(rankings) ** 2
    return _compute_wilson_interval(value, row_count, variance)


def compute_log_losses(true_class_probability: np.ndarray) -> np.ndarray:
    """Return each row's negative log of `true_class_probability`, clipped to be finite."""
    return np.asarray(-np.log(np.clip(true_class_probability, MIN_PROBABILITY, 1)))


def estimate_regression_metrics(
    y_true: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, Estimate]:
    """Return the RMSE and MAE of `predicted`, and R² unless `y_true` is constant."""
    errors, weights = predicted - y_true, fill_weights(weights, len(y_true))
    squares, squared_deviations = errors**2, (y_true - np.average(y_true, weights=weights)) ** 2
    mse = estimate_mean(squares, weights)
    results = {
        "rmse": Estimate(*(float(np.sqrt(bound)) for bound in (mse.value, mse.low, mse.high))),
        "mae": estimate_mean(np.abs(errors), weights),
    }
    if np.ptp(y_true) and (variance := np.average(squared_deviations, weights=weights)):
        unexplained = mse.value / variance
        # The delta method.
        error = (
            compute_standard_error(squares - unexplained * squared_deviations, weights) / variance
        )
        results = {"r2": build_normal_estimate(1 - unexplained, error, maximum=1), **results}
    return results
