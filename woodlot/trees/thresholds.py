"""Chooses the probability from which the positive class is predicted."""

import numpy as np

from woodlot import notices
from woodlot.schemas.columns import Label
from woodlot.schemas.stages.trees import Goal


def choose_threshold(
    probabilities: np.ndarray,
    is_positive: np.ndarray,
    goal: Goal,
    label: Label,
    rows: str,
    weights: np.ndarray | None = None,
) -> tuple[float, dict[str, float]]:
    """Returns the threshold that meets `goal`, and its weighted precision and recall.

    `rows` names the evaluated rows in notices.
    """
    weights = np.ones(len(is_positive)) if weights is None else weights.astype(np.float64)
    probabilities, is_positive, weights = (
        values[weights > 0] for values in (probabilities, is_positive, weights)
    )
    if not is_positive.any():
        notices.warn(
            "threshold_goal",
            f'No {rows} row is "{label}", so the threshold is 0.5. Give a fixed threshold.',
        )
        return 0.5, {}
    order = np.argsort(-probabilities, kind="stable")
    probabilities, is_positive, weights = probabilities[order], is_positive[order], weights[order]
    ends = np.flatnonzero(np.append(probabilities[1:] != probabilities[:-1], True))
    true_positives = np.cumsum(is_positive * weights)[ends]
    precision = true_positives / np.cumsum(weights)[ends]
    recall = true_positives / true_positives[-1]
    if goal.recall is not None:
        best = int(np.argmax(np.where(recall >= goal.recall, precision, -1)))
    elif goal.precision is not None and precision.max() >= goal.precision:
        best = int(np.argmax(np.where(precision >= goal.precision, recall, -1)))
    else:
        best = int(np.argmax(precision))
        notices.warn(
            "threshold_goal",
            f'No threshold finds "{label}" with a precision of {goal.precision:g} on '
            f"{rows} rows. The model uses the most precise, at {precision[best]:.3f}.",
        )
    threshold = float(probabilities[ends[best]])
    notices.note(
        "threshold",
        f"The threshold is {threshold:.4g}: on {rows} rows it gives a precision of "
        f"{precision[best]:.3f} and a recall of {recall[best]:.3f}.",
    )
    return threshold, {"precision": float(precision[best]), "recall": float(recall[best])}
