"""A ridge regression on the lags and means, whose residuals the trees learn.

Trees need many splits to reproduce a lag, and cannot extrapolate it.
"""

import numpy as np

_PENALTY = 0.001
_DECAYS = (1.5, 6.0)
_MAX_SAMPLE_ROWS = 40_000
Coefficients = list[list[float]]
"""(feature, steps ahead - 1), for the features after the first, which is the steps ahead."""


def fit_coefficients(
    matrix: np.ndarray,
    feature_count: int,
    targets: np.ndarray,
    weights: np.ndarray,
    lead_count: int,
) -> Coefficients:
    """Return coefficients for `feature_count` features, smooth over `lead_count` steps ahead."""
    sample = slice(None, None, -(-len(targets) // _MAX_SAMPLE_ROWS))
    steps, root_weights = np.arange(lead_count), np.sqrt(weights[sample])
    basis = np.array(
        [np.ones(lead_count), *(np.exp(-steps / decay) for decay in _DECAYS), steps / lead_count]
    )
    values = np.nan_to_num(matrix[1 : feature_count + 1, sample]) * root_weights
    design = (values[:, None] * basis[:, matrix[0, sample].astype(np.intp) - 1]).reshape(
        len(basis) * feature_count, -1
    )
    gram = design @ design.T
    penalty = np.diag(gram.diagonal() * _PENALTY + 1e-9)
    solution = np.linalg.solve(gram + penalty, design @ (targets[sample] * root_weights))
    # Round, because the last bits of a matrix product differ between machines.
    return list(np.round(solution.reshape(feature_count, -1) @ basis, 3).tolist())


def predict_linear(coefficients: Coefficients, matrix: np.ndarray) -> np.ndarray:
    """Return the prediction of `coefficients` for each column of the (feature, row) `matrix`."""
    steps, predictions = matrix[0].astype(np.intp) - 1, np.zeros(matrix.shape[1])
    for feature_coefficients, values in zip(coefficients, matrix[1:], strict=False):
        predictions += np.array(feature_coefficients)[steps] * np.where(np.isnan(values), 0, values)
    return predictions
