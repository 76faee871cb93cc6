"""PaddleTS's forecasters, and what each does with covariates."""

from dataclasses import dataclass
from typing import Literal

from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.forecast import Forecaster


@dataclass(frozen=True)
class Architecture:
    title: str
    import_path: str
    """Its module under `paddlets.models.forecasting.dl`, and its class."""
    known: Literal["ignored", "past", "future"] = "ignored"
    observed: bool = False
    batch_norm: str | None = None
    """The argument that `use_bn` sets."""
    has_fixed_loss: bool = False


ARCHITECTURES = {
    "mlp": Architecture("MLP", "mlp:MLPRegressor", batch_norm="use_bn"),
    "rnn": Architecture("RNN", "rnn:RNNBlockRegressor", "past", True),
    "lstnet": Architecture("LSTNet", "lstnet:LSTNetRegressor"),
    "tcn": Architecture("TCN", "tcn:TCNRegressor"),
    "transformer": Architecture("Transformer", "transformer:TransformerModel", "past", True),
    "nbeats": Architecture("N-BEATS", "nbeats:NBEATSModel", "future", True),
    "nhits": Architecture("N-HiTS", "nhits:NHiTSModel", "future", True, "batch_norm"),
    "informer": Architecture("Informer", "informer:InformerModel"),
    "scinet": Architecture("SCINet", "scinet:SCINetModel", "past", True),
    "tft": Architecture("TFT", "tft:TFTModel", "future", True, has_fixed_loss=True),
    "deepar": Architecture("DeepAR", "deepar:DeepARModel", "future", has_fixed_loss=True),
}


def get_gpu_unsupported_reason(settings: Forecaster, facts: Facts) -> str | None:
    """Return why `settings` cannot train on a GPU, or None if it can."""
    if settings.model == "nhits":
        return "PaddleTS documents its N-HiTS (model: nhits) as broken on a GPU"
    if settings.model == "chronos":
        return "Chronos needs a CUDA build of PyTorch"
    if "network" not in settings.methods:
        return "only PaddleTS's networks train on one, and this forecaster has none"
    return None
