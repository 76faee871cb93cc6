"""Boosted members. Their stages are geometrically growing numbers of rounds."""

from dataclasses import replace
from itertools import count

import numpy as np

from woodlot.boost.engines import open_grower
from woodlot.boost.fitting import BinnedRows, fit_booster
from woodlot.boost.rows import Rows, pack_bits
from woodlot.boost.trainer import BoostingTrainer, History
from woodlot.data.hashing import mix, mix_seed
from woodlot.ensembles.members.base import FitRequest, FoldFit, build_matrix
from woodlot.ensembles.parts.trees import TreeSum, count_stage_rounds
from woodlot.executor import DEVICE
from woodlot.features.cache import BinnedFeature
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.devices import get_engine

_MIN_IMPROVEMENT = 1e-5
"""Of the first validation loss. Separable rows would improve slightly for ever."""


def fit_boosted_trees(request: FitRequest) -> FoldFit:
    """Boosts until the validation loss stops falling, and returns the margins at each stage."""
    part, gains = boost_trees(request, np.flatnonzero(request.is_training | request.is_validation))
    values, outputs = request.get_validation_values(), part.output.outputs
    margins, first = [np.array(part.output.base)[:, None]], 0
    without_base = replace(part.output, base=(0.0,) * outputs)
    for stage in count():
        stop = count_stage_rounds(stage) * outputs
        increment = replace(part, output=without_base, nodes=part.nodes[first:stop])
        margins.append(margins[-1] + increment.predict_margins(values))
        if (first := stop) >= len(part.nodes):
            break
    return FoldFit(part, np.array(margins[1:]), gains)


def boost_trees(request: FitRequest, rows: np.ndarray) -> tuple[TreeSum, np.ndarray]:
    """Returns all trees that were grown on `rows`, and each input's fraction of their gain."""
    options = dict(request.settings)
    binned = request.features.get_binned(request.inputs)
    if bin_count := options.pop("random_bins", None):
        binned = [_sample_edges(item, bin_count, request.seed + i) for i, item in enumerate(binned)]
    if request.stage is not None:
        options["rounds"] = min(options["rounds"], count_stage_rounds(request.stage))
    # The rounds are chosen later, from all folds' validation rows together.
    settings = BoostSettings(**options, early_stopping=False, seed=request.seed)
    matrix, (target, targets) = build_matrix(binned, rows), request.build_targets(rows)
    history, best_round = History(), 0

    def should_stop(round_count: int, trainer: BoostingTrainer) -> bool:
        nonlocal best_round
        request.raise_if_cancelled()
        if not (curve := history.curve):
            return False
        if curve[-1] < curve[best_round] - _MIN_IMPROVEMENT * curve[0]:
            best_round = round_count
        max_stalled_rounds = (
            settings.patience or 2.5 / trainer.parameters.learning_rate + best_round / 8
        )
        return round_count - best_round >= max_stalled_rounds

    engine = get_engine(DEVICE.get())
    labelled_rows = Rows(targets, pack_bits(request.is_validation[rows]))
    grower = open_grower(engine, engine.from_host(matrix), labelled_rows, request.threads)
    binned_rows = BinnedRows(grower, (), matrix.features, target, len(rows))
    model = fit_booster(binned_rows, settings, history, {}, should_stop)
    part = TreeSum(tuple(request.inputs), model.features, model.output, model.nodes, True)
    return part, np.array(list(model.facts["importances"]["gain"].values()))


def _sample_edges(binned: BinnedFeature, bin_count: int, seed: int) -> BinnedFeature:
    """Keeps a random edge of each run, so that the folds' step functions average to smooth ones."""
    edge_count = len(binned.feature.edges)
    if binned.feature.categories is not None or edge_count < bin_count:
        return binned
    bounds = np.arange(bin_count) * edge_count // (bin_count - 1)
    draws = mix(np.arange(bin_count - 1, dtype=np.uint64) ^ mix_seed(seed)) >> np.uint64(1)
    return binned.retain_edges(bounds[:-1] + draws.astype(np.int64) % np.diff(bounds))
