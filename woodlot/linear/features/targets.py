"""Scales a linear model's target for training, and derives the solvers' loss from the settings."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from woodlot.answers.offsets import compute_offset_terms, validate_exposed_targets
from woodlot.data.table import Table
from woodlot.data.types.text import to_floats
from woodlot.linear.features.encoder import Scale
from woodlot.linear.solvers import kernels
from woodlot.schemas.stages.linear import LinearSettings
from woodlot.schemas.stages.losses import LOG_LINK_LOSSES, validate_amounts

_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class TargetTransform:
    """A number is standardised or, for a log link, divided by its mean. Weights are scaled back."""

    scale: Scale
    code: int = kernels.SQUARED
    parameter: float = 0.0
    """As for `kernels.compute_row_loss`."""
    offset: str | None = None
    exposure: str | None = None

    @classmethod
    def from_settings(
        cls, settings: LinearSettings, table: Table, scale: Scale
    ) -> "TargetTransform":
        """Returns the transform of the target of `table`, which has the statistics `scale`."""
        code = kernels.LOGISTIC if table.classes else kernels.SQUARED
        transform = cls(scale, code, 0.0, settings.offset, settings.exposure)
        if settings.loss == "huber":
            delta = settings.huber_delta or transform._estimate_spread(table)
            return replace(transform, code=kernels.HUBER, parameter=delta / scale.deviation)
        if settings.loss not in LOG_LINK_LOSSES:
            return transform
        validate_amounts(settings.loss, str(table.target), scale.minimum, scale.mean)
        power = {"poisson": 1.0, "gamma": 2.0}.get(settings.loss, settings.tweedie_power or 1.5)
        scale = replace(scale, mean=0.0, deviation=scale.mean)
        return replace(transform, scale=scale, code=kernels.DEVIANCE, parameter=power)

    @property
    def has_log_link(self) -> bool:
        return self.code == kernels.DEVIANCE

    @property
    def margin_unit(self) -> float:
        """The factor from the solvers' weights and margins to the model's."""
        return 1.0 if self.has_log_link else self.scale.deviation

    @property
    def margin_shift(self) -> float:
        """What the model's intercept adds to the solvers', after `margin_unit`."""
        return math.log(self.scale.deviation) if self.has_log_link else self.scale.mean

    @property
    def loss_unit(self) -> float:
        """The factor from the solvers' loss to that in the target's units."""
        return float(self.scale.deviation ** (2 - self.parameter * self.has_log_link))

    def compute_offsets(self, rows: pa.Table, target: str) -> np.ndarray:
        """Returns each of the training `rows`' scaled offsets, or an empty array."""
        terms = compute_offset_terms(self.offset, self.exposure, lambda name: to_floats(rows[name]))
        if self.exposure:
            validate_exposed_targets(
                self.exposure, to_floats(rows[self.exposure]), to_floats(rows[target])
            )
        return np.sum([*terms.values()], axis=0) / self.margin_unit if terms else np.empty(0)

    def _estimate_spread(self, table: Table) -> float:
        target = str(table.target)
        rows = table.sample_rows(_SAMPLE_ROWS, [target, *filter(None, [self.offset])])
        values = to_floats(rows[target]) - (to_floats(rows[self.offset]) if self.offset else 0)
        return float(np.ptp(np.nanquantile(values, [0.25, 0.75]))) or self.scale.deviation
