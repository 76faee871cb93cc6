"""Proposes generated features, and selects them by their gain on one fold's training rows."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from woodlot.features.cache import FeatureCache
from woodlot.features.definitions import Definition
from woodlot.features.gain import Residuals
from woodlot.features.kinds.arithmetic import OPERATORS, Arithmetic
from woodlot.features.kinds.cells import Bucket, Cell
from woodlot.features.kinds.columns import Ordinal
from woodlot.features.kinds.statistics import Count, GroupMean, TargetMean, compute_group_means
from woodlot.features.kinds.text import TextScore

MAX_SET_CATEGORIES = 16
"""A column with more categories is encoded by its rank, count and target mean."""
_FINE_BINS, _COARSE_BINS = 1023, 16
_MAX_KEY_FEATURES, _MAX_NUMBERS, _MAX_GROUP_KEYS = 24, 40, 8
_BEAM_WIDTH, _MAX_CROSS_ORDER = 8, 4
_MAX_ENCODED_CLASSES = 4


def list_dates(cache: FeatureCache) -> list[Definition]:
    """Returns each date column's own value."""
    columns = cache.columns.values()
    return [Definition(Ordinal.name, (item.name,)) for item in columns if item.type == "datetime"]


def list_text_scores(cache: FeatureCache) -> list[Definition]:
    """Returns each text column's score for each output."""
    return [
        Definition(TextScore.name, (column.name, output))
        for column in cache.columns.values()
        if column.type == "text"
        for output in range(cache.labels.output_count)
    ]


def has_many_categories(cache: FeatureCache, definition: Definition) -> bool:
    """Returns whether the raw feature `definition` has more than `MAX_SET_CATEGORIES` values."""
    column = cache.columns[definition.source_columns[0]]
    return len(column.categories) > MAX_SET_CATEGORIES


def get_rank(definition: Definition) -> Definition:
    """Returns the rank of the raw category `definition` among all its column's values."""
    return Definition(Ordinal.name, definition.source_columns)


def create_bucket(cache: FeatureCache, raw: Definition, bin_count: int = _FINE_BINS) -> Definition:
    """Returns the bucket of the feature `raw`: its category, or one of `bin_count` bins."""
    if cache.raw_features[raw].categories is not None:
        return Definition(Bucket.name, (0,), (get_rank(raw),))
    # Few values get one definition whatever `bin_count`, so that it is not proposed twice.
    is_discrete = cache.raw_features[raw].bins <= 2 * _COARSE_BINS
    return Definition(Bucket.name, (_FINE_BINS if is_discrete else bin_count,), (raw,))


def create_cell(buckets: Sequence[Definition]) -> Definition:
    """Returns the cell of `buckets`, whatever their order."""
    return Definition(Cell.name, (), tuple(sorted(buckets, key=repr)))


def expand_cells(cache: FeatureCache, definitions: Sequence[Definition]) -> list[Definition]:
    """Returns `definitions` with each cell replaced by its target means and its count."""
    labels, outputs = cache.labels, [0]
    if labels.class_count > 2:
        fractions = cache.memoize("baseline", labels.compute_baseline)
        outputs = np.argsort(-fractions, kind="stable")[:_MAX_ENCODED_CLASSES].tolist()
    statistics = [Definition(TargetMean.name, (output,)) for output in outputs]
    # Counts grow with time, so those of earlier rows would not describe later ones.
    statistics += [Definition(Count.name)] * (cache.dependence.times is None)
    expanded = []
    for definition in definitions:
        if definition.kind == Cell.name:
            expanded += [statistic._replace(operands=(definition,)) for statistic in statistics]
        else:
            expanded.append(definition)
    return expanded


class FeatureSelector:
    """Each method starts from the same residuals, and returns features in order of selection."""

    def __init__(
        self,
        cache: FeatureCache,
        rows: np.ndarray,
        derivatives: tuple[np.ndarray, np.ndarray],
        ranked_features: Sequence[Definition],
    ) -> None:
        """`derivatives` are a model's gradients and hessians on the training `rows`.

        `ranked_features` are its raw features and dates, the most important first.
        """
        self._cache, self._rows, self._derivatives = cache, rows, derivatives
        self._raw = [item for item in ranked_features if item in cache.raw_features]
        self._numbers = [item for item in ranked_features if self._is_quantity(item)]

    def _is_quantity(self, definition: Definition) -> bool:
        feature = self._cache.raw_features.get(definition)
        return not feature or (feature.categories is None and not feature.part and feature.bins > 3)

    def _sample_values(self, definition: Definition) -> np.ndarray:
        return self._cache.get_values(definition)[self._rows]

    def select_crosses(self, count: int = 24) -> list[Definition]:
        """Returns up to `count` cells, of one to four features or of the whole row."""
        residuals = Residuals(*self._derivatives)
        sample_values = cache(self._sample_values)

        def get_cells(cell: Definition) -> np.ndarray:
            first, *others = map(sample_values, cell.operands)
            for codes in others or [first]:
                first = residuals.join_cells(first, codes)
            return first

        for raw in self._raw:  # These are encoded anyway, so a cross must add to them.
            if has_many_categories(self._cache, raw):
                residuals.subtract_fit(get_cells(create_cell([create_bucket(self._cache, raw)])))
        leading = self._raw[:_MAX_KEY_FEATURES]
        fine = [create_bucket(self._cache, raw) for raw in leading]
        coarse = [create_bucket(self._cache, raw, _COARSE_BINS) for raw in leading]
        candidates = [
            create_cell([bucket])
            for bucket, coarser in zip(fine, coarse, strict=True)
            if bucket != coarser
        ]
        candidates += [create_cell(buckets) for buckets in (fine, coarse) if buckets]
        candidates += map(create_cell, combinations(fine[:_BEAM_WIDTH], 2))
        level = [create_cell(pair) for pair in combinations(coarse, 2)]
        gains = _compute_gains(residuals, candidates + level, get_cells)
        for _ in range(2, _MAX_CROSS_ORDER):
            beam = sorted(level, key=lambda cell: -gains[cell])[:_BEAM_WIDTH]
            extended = (
                create_cell([*cell.operands, bucket])
                for cell in beam
                for bucket in coarse
                if bucket not in cell.operands
            )
            level = list(dict.fromkeys(extended))
            gains |= _compute_gains(residuals, level, get_cells)
        return residuals.select_features(gains, get_cells, count)

    def select_arithmetic(self, count: int = 36) -> list[Definition]:
        """Returns up to `count` sums, differences, products and ratios of two or three numbers."""
        residuals, numbers = Residuals(*self._derivatives), self._numbers[:_MAX_NUMBERS]
        values = {number: self._sample_values(number) for number in numbers}

        def compute_values(definition: Definition) -> np.ndarray:
            if definition in values:
                return values[definition]
            operator = OPERATORS[str(definition.argument[0])]
            return np.asarray(operator(*map(compute_values, definition.operands)))

        def get_cells(definition: Definition) -> np.ndarray:
            return residuals.bin_values(compute_values(definition))

        def combine(pairs: Sequence[tuple[Definition, Definition]]) -> list[Definition]:
            return [
                Definition(Arithmetic.name, (name,), pair) for pair in pairs for name in OPERATORS
            ]

        pairs = [tuple(sorted(pair, key=repr)) for pair in combinations(numbers, 2)]
        with np.errstate(all="ignore"):
            gains = _compute_gains(residuals, combine(pairs), get_cells)  # type: ignore[arg-type]
            selected = residuals.select_features(gains, get_cells, count - count // 3)
            triples = [
                (pair, number)
                for pair in selected[:_BEAM_WIDTH]
                for number in numbers[:_MAX_KEY_FEATURES]
                if number not in pair.operands
            ]
            gains = _compute_gains(residuals, combine(triples), get_cells)
            return selected + residuals.select_features(gains, get_cells, count // 3)

    def select_group_statistics(self, count: int = 12) -> list[Definition]:
        """Returns up to `count` means of a number within a category, or deviations from them."""
        if self._cache.dependence.times is not None:
            return []  # A later row's lagged column would carry this row's label into the mean.
        residuals, sample_values = Residuals(*self._derivatives), cache(self._sample_values)
        keys = [
            (raw, create_cell([create_bucket(self._cache, raw, 4 * _COARSE_BINS)]))
            for raw in self._raw
            if self._cache.raw_features[raw].bins > 4
        ]
        means = [
            Definition(GroupMean.name, (), (cell, number))
            for raw, cell in keys[:_MAX_GROUP_KEYS]
            for number in self._numbers[:_MAX_KEY_FEATURES]
            if number != raw
        ]
        deviations = [
            Definition(Arithmetic.name, ("-",), (mean.operands[1], mean)) for mean in means
        ]

        def get_cells(definition: Definition) -> np.ndarray:
            mean = definition if definition.kind == GroupMean.name else definition.operands[1]
            cells, values = map(sample_values, mean.operands)
            row_means = compute_group_means(cells, values)[cells]
            return residuals.bin_values(row_means if mean is definition else values - row_means)

        with np.errstate(all="ignore"):
            gains = _compute_gains(residuals, means + deviations, get_cells)
            return residuals.select_features(gains, get_cells, count)


METHODS: dict[str, Callable[[FeatureSelector], list[Definition]]] = {
    "crosses": FeatureSelector.select_crosses,
    "arithmetic": FeatureSelector.select_arithmetic,
    "groups": FeatureSelector.select_group_statistics,
}
"""By the name of the group of features in the `omit` setting."""


def _compute_gains(
    residuals: Residuals,
    candidates: Sequence[Definition],
    get_cells: Callable[[Definition], np.ndarray],
) -> dict[Definition, float]:
    return {item: residuals.compute_gain(get_cells(item)) for item in dict.fromkeys(candidates)}
