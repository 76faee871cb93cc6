"""Defaults for unset network settings, derived from a series' frequency and length."""

import math

import numpy as np

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.errors import InputError
from woodlot.forecast.evaluation.periods import Periods
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.networks.windows import Hyperparameters
from woodlot.forecast.paddle.catalog import ARCHITECTURES
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.schemas.stages.forecast import Forecaster

_WINDOWS_PER_EPOCH = 20_000
_MAX_INPUT_LENGTH = 700
_SMALL_NBEATS = {
    "num_stacks": 1,
    "num_blocks": 2,
    "num_layers": 2,
    "layer_widths": 128,
    "expansion_coefficient_dim": 64,
}


def choose_model(settings: Forecaster, spec: SeriesSpec) -> str:
    """Return `settings.model`, resolving "auto" by whether `spec` has covariates."""
    if settings.model != "auto":
        return settings.model
    return "nbeats" if spec.covariates else "mlp"


def select_covariates(settings: Forecaster, spec: SeriesSpec) -> tuple[list[str], list[str]]:
    """Return the known and observed covariates that the model reads. Warn of ignored inputs."""
    architecture = ARCHITECTURES[choose_model(settings, spec)]
    known = spec.known if architecture.known != "ignored" else []
    observed = spec.observed if architecture.observed else []
    hint = "N-BEATS, N-HiTS and TFT use every covariate, and so do boosted trees."
    if ignored := [name for name in spec.covariates if name not in (*known, *observed)]:
        notices.warn(
            "ignored_covariates", f"{architecture.title} ignores {format_list(ignored)}. {hint}"
        )
    if known and architecture.known == "past":
        message = (
            f"{architecture.title} reads the past of {format_list(known)}, but ignores their future"
        )
        notices.warn("ignored_covariates", f"{message} values. {hint}")
    unused = {
        "use_bn": settings.use_bn and not architecture.batch_norm,
        "loss": settings.loss != "mse" and architecture.has_fixed_loss,
        "eval_metrics": bool(settings.eval_metrics) and architecture.has_fixed_loss,
    }
    for name in (name for name, is_set in unused.items() if is_set):
        notices.warn("ignored_setting", f"{architecture.title} has no use for {name}.")
    return known, observed


def list_anchors(settings: Forecaster) -> list[str]:
    """Return the anchors to try for `settings`. Slower models get one."""
    if settings.anchor:
        return [settings.anchor]
    return ["window", "last", "none"] if settings.model in ("auto", "mlp") else ["window"]


def list_input_lengths(settings: Forecaster, periods: Periods, horizon: Horizon) -> list[int]:
    """Return the input lengths to try for `settings`, shortest first."""
    if settings.in_chunk_len:
        return [settings.in_chunk_len]
    panel, steps, season = periods.panel, settings.steps, horizon.season
    lengths = np.bincount(panel.series_indices[periods.get_row_mask("train")], minlength=1)
    # The row-weighted median length, so that many short series do not shrink the window.
    typical = int(np.median(np.repeat(lengths, lengths))) if lengths.any() else 0
    max_length = min((typical - steps - settings.skip_chunk_len) // 2, _MAX_INPUT_LENGTH)
    base_length = max(horizon.get_recent_length(panel.frequency), 2 * steps)

    def constrain_length(length: int) -> int:
        length = min(length, max_length)
        length = max(length // season * season or length, steps, 4)
        return -(-length // 8) * 8 if settings.model == "scinet" else length

    short, long = (
        constrain_length(base_length),
        constrain_length(base_length * (2 if base_length > 100 else 3)),
    )
    history_lengths = panel.lengths
    if (
        settings.model not in ("auto", "mlp")
        or ((history_lengths >= short) & (history_lengths < long)).any()
    ):
        return [short]
    lead_count = steps + settings.skip_chunk_len
    fits = all(
        len(periods.find_origins(period, long, lead_count)) for period in ("train", "validation")
    )
    return [short, long] if fits and long > short else [short]


def choose_stride(window_count: int, max_windows: int, season: int) -> int:
    """Return a stride that leaves about `max_windows` windows, at every phase of `season`."""
    stride = max(1, -(-window_count // max_windows))
    while math.gcd(stride, season * 7) > 1:
        stride += 1
    return stride


def require_windows(settings: Forecaster, periods: Periods, length: int) -> None:
    """Raise InputError unless training and validation have a window of input `length`."""
    lead_count = settings.steps + settings.skip_chunk_len
    if not all(
        len(periods.find_origins(period, length, lead_count)) for period in ("train", "validation")
    ):
        raise _create_too_short_error(settings, periods, length, lead_count)


def build_hyperparameters(
    settings: Forecaster, periods: Periods, season: int, length: int, anchor: str
) -> Hyperparameters:
    """Return the Hyperparameters for input `length` and `anchor`, with defaults resolved."""
    lead_count = settings.steps + settings.skip_chunk_len
    window_count = len(periods.find_origins("train", length, lead_count))
    stride = settings.sampling_stride or choose_stride(window_count, _WINDOWS_PER_EPOCH, season)
    window_count = -(-window_count // stride)
    batch_size = settings.batch_size or (
        128 if window_count > 4000 else 32 if window_count > 200 else 16
    )
    # Few windows give few updates per epoch, so allow more epochs.
    patience = min(max(6, 400 // -(-window_count // batch_size)), 40)
    model = choose_model(settings, periods.panel.spec)
    default_options = _SMALL_NBEATS if (settings.model, model) == ("auto", "nbeats") else {}
    return Hyperparameters(
        model=model,
        in_chunk_len=length,
        out_chunk_len=settings.steps,
        skip_chunk_len=settings.skip_chunk_len,
        sampling_stride=stride,
        anchor=anchor,
        loss=settings.loss,
        eval_metrics=list(settings.eval_metrics or [settings.loss]),
        batch_size=batch_size,
        max_epochs=settings.max_epochs or 8 * patience,
        patience=patience if settings.patience is None else settings.patience,
        use_bn=settings.use_bn,
        learning_rate=settings.learning_rate,
        seed=settings.seed,
        options={**default_options, **settings.options},
    )


def _create_too_short_error(
    settings: Forecaster, periods: Periods, length: int, lead_count: int
) -> InputError:
    panel = periods.panel
    fractions = (settings.validation, settings.test)
    required_steps = length + lead_count
    while (
        required_steps
        - sum(
            max(round(required_steps * fraction), lead_count) for fraction in fractions if fraction
        )
        < length + lead_count
    ):
        required_steps += 1
    longest = int(panel.lengths.max())
    subject = "its longest series" if panel.spec.series else "the series"
    if longest < required_steps:
        return InputError(
            f"{panel.where}: {subject} has {longest:,} steps, "
            f"but needs at least {required_steps:,}: "
            f"{length} in and {lead_count} out to train on, and rows for validation and test.\n"
            "Add history, or lower horizon or in_chunk_len."
        )
    boundaries = [
        panel.format_step(boundary) for boundary in (periods.validation_from, periods.test_from)
    ]
    return InputError(
        f"{panel.where}: training needs {length + lead_count:,} unbroken steps before "
        f"{boundaries[0]}, and validation needs {lead_count:,} more from then until "
        f"{boundaries[1]}; one of them has too few.\n"
        "Move train_until or validation_until, or lower in_chunk_len. If gaps break the series, "
        "raise max_gap, or set gaps: zero"
    )
