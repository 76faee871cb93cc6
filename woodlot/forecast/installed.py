"""Checks which methods' libraries are installed. Imports no heavy dependency."""

import importlib.util
from typing import NamedTuple

from woodlot.errors import import_extra
from woodlot.schemas.stages.forecast import CLASSICAL_METHODS, Forecaster


class _Requirement(NamedTuple):
    module: str
    extra: str
    purpose: str


_CLASSICAL = _Requirement("statsmodels", "forecast", "Forecasting by a classical method")
_REQUIREMENTS = {
    "network": _Requirement(
        "paddle", "forecast", "Forecasting with a network, on Python 3.11 to 3.13,"
    ),
    "chronos": _Requirement("chronos.base", "chronos", "Forecasting with Chronos"),
    "statsforecast": _Requirement(
        "statsforecast",
        "forecast",
        "This model, which was trained with statsforecast on Python 3.11 or 3.12,",
    ),
    **dict.fromkeys((*CLASSICAL_METHODS, "statsmodels"), _CLASSICAL),
}


def list_methods(settings: Forecaster) -> list[str]:
    """Return the installed methods of `settings`. Raise if one requested by name is missing."""
    if settings.model == "auto" and not settings.candidates:
        return [name for name in settings.methods if is_installed(name)]
    for name in settings.methods:
        require(name)
    return settings.methods


def get_classical_library() -> str:
    """Return the library of the classical methods. statsforecast has no wheel for Python 3.13."""
    return "statsforecast" if is_installed("statsforecast") else "statsmodels"


def require(method: str) -> None:
    """Raise, naming the extra, if the library of `method` is missing. Does not import it."""
    if not is_installed(method):
        import_extra(*_REQUIREMENTS[method])


def is_installed(method: str) -> bool:
    """Return whether the library of `method` is installed."""
    if method not in _REQUIREMENTS:
        return True
    # A plain directory of that name, such as one with Chronos's weights, has a spec but no origin.
    spec = importlib.util.find_spec(_REQUIREMENTS[method].module.partition(".")[0])
    return spec is not None and spec.origin is not None
