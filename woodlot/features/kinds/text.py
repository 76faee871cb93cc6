"""A text column's score: the margin of a linear model on TF-IDF of word and character n-grams."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from woodlot.answers.logarithms import compute_logarithms
from woodlot.data.hashing import sample_row_indices
from woodlot.errors import InputError
from woodlot.features.definitions import Definition
from woodlot.features.inner_folds import iter_inner_folds
from woodlot.features.kinds.base import Batch, Compute, FeatureKind, Rows, State, TrainingRows
from woodlot.features.ridge import SparseRows, fit_ridge
from woodlot.schemas.columns import Column
from woodlot.trees.export.onnx_graph import Graph

MAX_CHARACTERS = 4000
"""The rest of a longer text is not read."""
MAX_CHARACTER_NGRAM_TOTAL = 10_000_000
"""A column with more characters than this gets only word n-grams, which are a tenth as many."""
_HASH_BUCKETS = 2**20
_MAX_WEIGHTS = 3_000_000
"""N-grams times outputs. The rarest n-grams are dropped."""
_MAX_FITTED_ROWS = 200_000
_INNER_FOLDS, _ITERATIONS = 4, 20
_PENALTIES = {True: 0.4, False: 2.0}
"""The L2 penalty, by whether the target has classes."""


@cache
def _create_vectorizers(has_characters: bool) -> list[Any]:
    from sklearn.feature_extraction.text import HashingVectorizer

    create = partial(HashingVectorizer, n_features=_HASH_BUCKETS, alternate_sign=False, norm=None)
    words = create(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]")
    return [words, *[create(analyzer="char_wb", ngram_range=(3, 5))] * has_characters]


def _read_texts(rows: Rows, column: str) -> list[str]:
    cells = rows[column]
    texts = cells if isinstance(cells, list) else cells.to_pylist()
    return [(text or "")[:MAX_CHARACTERS] for text in texts]


def _hash_ngrams(texts: list[str], has_characters: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row index and the hash of each row's distinct n-grams, ordered by row."""
    if not texts:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    rows, hashes = [], []
    for index, vectorizer in enumerate(_create_vectorizers(has_characters)):
        counts = vectorizer.transform(texts)
        rows.append(np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(counts.indptr)))
        hashes.append(counts.indices.astype(np.int32) + index * _HASH_BUCKETS)
    order = np.concatenate(rows).argsort(kind="stable")
    return np.concatenate(rows)[order], np.concatenate(hashes)[order]


def _compute_tfidf(
    rows: np.ndarray, hashes: np.ndarray, row_count: int, vocabulary: State
) -> SparseRows:
    """A row's word n-grams have unit length, and so have its character n-grams."""
    known_hashes = vocabulary["hashes"]
    indices = known_hashes.searchsorted(hashes)
    is_known = indices < len(known_hashes)
    is_known[is_known] = known_hashes[indices[is_known]] == hashes[is_known]
    rows, indices = rows[is_known], indices[is_known]
    values = vocabulary["idf"][indices].astype(np.float64)
    blocks = 2 * rows + (hashes[is_known] >= _HASH_BUCKETS)
    values /= np.sqrt(np.bincount(blocks, values * values))[blocks]
    starts = rows.searchsorted(np.arange(row_count + 1))
    return SparseRows(starts, indices.astype(np.int32), values, len(known_hashes))


def _vectorize_column(training: TrainingRows, column: str) -> tuple[State, SparseRows]:
    def vectorize() -> tuple[State, SparseRows]:
        texts = _read_texts(training.rows, column)
        has_characters = sum(map(len, texts)) <= MAX_CHARACTER_NGRAM_TOTAL
        rows, hashes = _hash_ngrams(texts, has_characters)
        counts = np.bincount(hashes, minlength=1)
        commonest = np.argsort(-counts, kind="stable")[
            : _MAX_WEIGHTS // training.labels.output_count
        ]
        retained = np.sort(commonest[counts[commonest] > 1]).astype(np.int32)
        idf = 1 + compute_logarithms((1 + len(texts)) / (1 + counts[retained]))
        vocabulary = {"characters": has_characters, "hashes": retained, "idf": idf.astype("f4")}
        return vocabulary, _compute_tfidf(rows, hashes, len(texts), vocabulary)

    vectorized: tuple[State, SparseRows] = training.memoize(("tfidf", column), vectorize)
    return vectorized


def _fit_weights(training: TrainingRows, column: str, rows: np.ndarray) -> np.ndarray:
    """Returns a row of n-gram weights for each output, fitted on the labels of `rows`."""
    matrix = _vectorize_column(training, column)[1]
    rows = rows[sample_row_indices(len(rows), _MAX_FITTED_ROWS)]
    labels = training.labels[rows]
    if not labels.weights.any():
        return np.zeros((labels.output_count, matrix.width))
    penalty = _PENALTIES[bool(labels.class_count)]
    return fit_ridge(matrix[rows], labels, penalty, _ITERATIONS)[:, :-1]


class TextScore(FeatureKind):
    """The argument is (column, output). The vocabulary is in the state of output 0."""

    name, reads_target = "text_score", True

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        return f"text of {definition.argument[0]}"

    def fit(self, definition: Definition, training: TrainingRows) -> State:
        column, output = definition.source_columns[0], int(definition.argument[1] or 0)
        fit = partial(_fit_weights, training, column, np.arange(len(training.labels)))
        weights = training.memoize(("text weights", column), fit)[output].astype(np.float32)
        return {"weights": weights, **({} if output else _vectorize_column(training, column)[0])}

    def compile(self, batch: Batch) -> Compute:
        states = dict(zip((item.argument for item in batch.definitions), batch.states, strict=True))
        names = [definition.source_columns[0] for definition in batch.definitions]
        masks = {column: np.array([name == column for name in names]) for column in names}
        all_weights = [state["weights"].astype(np.float64) for state in batch.states]
        if any(
            len(states[name, 0]["hashes"]) != len(row)
            for name, row in zip(names, all_weights, strict=True)
        ):
            raise ValueError("a text feature's weights do not match its vocabulary")

        def compute(values: np.ndarray, rows: Rows) -> np.ndarray:
            scores = np.empty((len(names), values.shape[1]))
            for column, mask in masks.items():
                texts, vocabulary = _read_texts(rows, column), states[column, 0]
                ngrams = _hash_ngrams(texts, vocabulary["characters"])
                matrix = _compute_tfidf(*ngrams, len(texts), vocabulary)
                for index in np.flatnonzero(mask):
                    scores[index] = matrix.multiply(all_weights[index][None])[0]
            return scores

        return compute

    def cross_fit(
        self,
        definitions: Sequence[Definition],
        training: TrainingRows,
        is_training: np.ndarray,
        seed: int,
    ) -> Sequence[np.ndarray]:
        folds = [
            (np.flatnonzero(~is_training), np.flatnonzero(is_training)),
            *iter_inner_folds(is_training, training.dependence, _INNER_FOLDS, seed),
        ]
        scores = {}
        for column in dict.fromkeys(definition.source_columns[0] for definition in definitions):
            matrix = _vectorize_column(training, column)[1]
            scores[column] = np.empty((training.labels.output_count, len(is_training)))
            for rows, visible_rows in folds:
                if len(rows):
                    weights = _fit_weights(training, column, visible_rows)
                    scores[column][:, rows] = matrix[rows].multiply(weights)
        return [scores[item.source_columns[0]][int(item.argument[1] or 0)] for item in definitions]

    def add_onnx_nodes(
        self,
        graph: Graph,
        definition: Definition,
        state: State,
        operands: Sequence[str],
        columns: Mapping[str, Column],
    ) -> str:
        raise InputError(
            f'ONNX cannot compute the n-grams of the text column "{definition.argument[0]}".\n'
            "Train without text features: omit: [text]"
        )
