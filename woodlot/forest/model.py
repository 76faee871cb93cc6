"""A trained forest: the mean of its trees."""

from typing import Any

import pyarrow as pa

from woodlot.data.inputs import conform
from woodlot.trees.export.exportable import ExportableTrees


class ForestModel(ExportableTrees):
    family = "forest"
    devices = ("cpu", "cuda")

    def predict_table_with_rapids(self, rows: Any) -> pa.Table:
        """Returns `predict_table(rows)` within rounding, computed by nvForest (the
        rapids extra).
        """
        from woodlot.forest.cuml.inference import predict_with_nvforest

        return self.to_prediction_table(
            self.apply_calibration(predict_with_nvforest(self, conform(rows, self.columns)))
        )
