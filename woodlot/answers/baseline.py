"""The warning that a model's probabilities lose to constant ones."""

from woodlot import notices
from woodlot.units import format_metric

_RELATIVE_TOLERANCE = 1e-3
"""A model that predicts the class frequencies ties with the baseline, but for rounding."""


def warn_if_worse_than_baseline(
    log_loss: float, baseline_log_loss: float, row_kind: str, is_calibrated: bool
) -> None:
    """Warn if `log_loss` on the rows that `row_kind` names exceeds `baseline_log_loss`."""
    if not log_loss > baseline_log_loss * (1 + _RELATIVE_TOLERANCE) > 0:
        return
    advice = (
        "Check that the columns say something about the target, and that these rows resemble "
        "those of training."
        if is_calibrated
        else "Set calibrate: sigmoid, or train with --model auto."
    )
    notices.warn(
        "worse_than_baseline",
        f"The {row_kind} log loss is {format_metric(log_loss)}, and always predicting the class "
        f"frequencies gives {format_metric(baseline_log_loss)}, so the probabilities mislead. "
        f"{advice}",
    )
