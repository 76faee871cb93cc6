"""Forest prediction on a GPU, through a Treelite export and nvForest."""

import tempfile

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.errors import WoodlotError
from woodlot.trees.binning.features import build_feature_matrix
from woodlot.trees.export import treelite as export
from woodlot.trees.model import TreeModel

_CHECKED_ROWS = 256


def predict_with_nvforest(model: TreeModel, rows: pa.Table) -> np.ndarray:
    """Returns class probabilities or a column of numbers for `rows`. Checks some on the CPU."""
    import cupy
    import nvforest
    import treelite

    with tempfile.TemporaryDirectory() as directory, notices.collect():
        export.write(model, directory)
        exported = treelite.Model.deserialize(f"{directory}/{export.FILE}")
        expected = model.predict_uncalibrated(
            model.predict_partial_sums(rows[:_CHECKED_ROWS], threads=1)
        )
    forest = nvforest.load_from_treelite_model(exported, device="gpu", precision="double")
    inputs = cupy.asarray(np.ascontiguousarray(build_feature_matrix(model.features, rows)))
    output = forest.predict_proba(inputs) if len(model.classes) > 1 else forest.predict(inputs)
    predictions = np.asarray(cupy.asnumpy(output), np.float64).reshape(rows.num_rows, -1)
    if not np.allclose(
        predictions[:_CHECKED_ROWS], expected, rtol=0, atol=1e-5 * model.output.unit
    ):
        raise WoodlotError(
            "nvForest's predictions differ from the model's own, so its scores would be wrong.\n"
            "Please report this. To go on, set engine: cuda on the forest."
        )
    return predictions
