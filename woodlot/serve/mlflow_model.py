"""What `mlflow.pyfunc.load_model` imports to open a woodlot model. Nothing is a pickle."""

from typing import Any

from woodlot.models.loading import load_whole


class PyfuncModel:
    def __init__(self, directory: str) -> None:
        self._model = load_whole(directory)

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> Any:
        """Return a DataFrame of predictions for `rows`, with the columns of `woodlot predict`."""
        predictions = self._model.predict_table(rows).to_pandas()
        keep_index = self._model.task != "forecast" and hasattr(rows, "iloc")
        return predictions.set_axis(rows.index) if keep_index else predictions

    def get_raw_model(self) -> Any:
        """Return the woodlot model."""
        return self._model


def _load_pyfunc(directory: str) -> PyfuncModel:
    return PyfuncModel(directory)
