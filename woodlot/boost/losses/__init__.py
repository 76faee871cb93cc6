"""The registry of boosting's losses."""

from woodlot.boost.losses.base import Loss
from woodlot.boost.losses.classification import LogisticLoss, SoftmaxLoss
from woodlot.boost.losses.deviance import GammaLoss, PoissonLoss, TweedieLoss
from woodlot.boost.losses.regression import AbsoluteLoss, HuberLoss, QuantileLoss, SquaredLoss
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.ensemble.target import Target

REGRESSION_LOSSES = (
    SquaredLoss,
    AbsoluteLoss,
    HuberLoss,
    QuantileLoss,
    PoissonLoss,
    GammaLoss,
    TweedieLoss,
)
LOSSES: tuple[type[Loss], ...] = (*REGRESSION_LOSSES, LogisticLoss, SoftmaxLoss)


def create_loss(settings: BoostSettings, target: Target) -> Loss:
    """Returns log loss for a `target` with classes, and otherwise the one that `settings` name."""
    if target.classes:
        log_loss = SoftmaxLoss if len(target.classes) > 2 else LogisticLoss
        return log_loss.from_settings(settings, target)
    name = SquaredLoss.name if settings.loss == "auto" else settings.loss
    return {loss.name: loss for loss in REGRESSION_LOSSES}[name].from_settings(settings, target)
