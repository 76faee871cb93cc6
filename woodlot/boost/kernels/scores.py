"""The work on a shard's rows between one tree and the next."""

from typing import Any

from woodlot.boost.kernels import losses
from woodlot.boost.kernels.layout import (
    DIGIT_BITS,
    DIGITS,
    EXPONENTS,
    MAXIMA,
    SCALED_BITS,
)
from woodlot.boost.kernels.routing import (
    BITS,
    BLOCK,
    FLOATS,
    count_block_words,
    get_leaf,
    get_scratch,
    list_rows,
    route,
)
from woodlot.kernels.cpu.casts import float32, float64, int32, int64, uint8, uint16
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.draws import hash_counter
from woodlot.kernels.cpu.elementary import exp, log
from woodlot.kernels.cpu.masks import WORD
from woodlot.kernels.cpu.pointers import advance, cast_pointer, float_bits, to_pointer

REPORT = 16 * -(-(MAXIMA + EXPONENTS) // 16)


@inlined
def _get_scores(job: Any, output: int, first: int) -> Any:
    return advance(to_pointer(job.scores, float64), output * job.stride + first)


@inlined
def _get_float_buffer(scratch: Any, buffer_index: int) -> Any:
    return cast_pointer(advance(scratch, FLOATS + buffer_index * (BLOCK + 24)), float64)


@subroutine
def _normalise(job: Any, first: int, size: int, sums: Any) -> None:
    """Stores softmax's log-sum-exp for each row, which all trees of a round use."""
    normalisers = advance(to_pointer(job.normalisers, float64), first)
    for i in range(size):
        normalisers[i], sums[i] = -1e300, 0.0
    for output in range(job.outputs):
        scores = _get_scores(job, output, first)
        for i in range(size):
            normalisers[i] = scores[i] if scores[i] > normalisers[i] else normalisers[i]
    for output in range(job.outputs):
        scores = _get_scores(job, output, first)
        for i in range(size):
            sums[i] += exp(scores[i] - normalisers[i])
    for i in range(size):
        normalisers[i] += log(sums[i])


@subroutine
def _add_validation_loss(job: Any, first: int, scratch: Any, sums: Any) -> None:
    validation_bits = advance(to_pointer(job.validation_bits, int64), first // WORD)
    rows = cast_pointer(scratch, int32)
    count = list_rows(
        validation_bits, validation_bits, first, count_block_words(job, first), rows, 0
    )
    row_values = _get_float_buffer(scratch, 0)
    y = _get_float_buffer(scratch, 1)
    loss = job.loss
    scores = _get_scores(job, 0, 0)
    labels = to_pointer(job.targets, float32)
    numbers = to_pointer(job.targets, float64)
    weights = job.weights
    for i in range(count):
        row = int64(rows[i])
        y[i], row_values[i] = float64(labels[row]) if job.has_labels else numbers[row], scores[row]
        if job.outputs > 1:
            row_values[i] = (
                _get_scores(job, int64(y[i]), row)[0] - to_pointer(job.normalisers, float64)[row]
            )
    losses.compute_values(loss, job.parameter, row_values, y, count)
    for i in range(count):
        weight = float64(to_pointer(weights, float32)[int64(rows[i])]) if weights else 1.0
        bits = int64(float_bits(float32(abs(row_values[i]) * weight)))
        sums[bits >> 23 & 255] += bits & 0x7FFFFF | (bits >= 0x800000) << 23


@subroutine
def _draw_rows(job: Any, first: int) -> None:
    key, level = job.draw_key, job.draw_level
    for word_index in range(first // WORD, first // WORD + count_block_words(job, first)):
        bits, row = 0, job.first_row + word_index * WORD
        for bit_index in range(WORD):
            bits |= int64(hash_counter(key, row + bit_index) & 0x7FFFFFFF < level) << bit_index
        to_pointer(job.drawn, int64)[word_index] = (
            bits & to_pointer(job.eligible, int64)[word_index]
        )


@subroutine
def _compute_gradients(job: Any, first: int, size: int, scratch: Any, maxima: Any) -> None:
    scores, w = _get_scores(job, job.next, first), _get_float_buffer(scratch, 0)
    for word_index in range(count_block_words(job, first)):
        bits = to_pointer(job.drawn, int64)[first // WORD + word_index]
        for bit_index in range(WORD):
            w[word_index * WORD + bit_index] = 1.0 if bits >> bit_index & 1 else 0.0
    if job.weights:
        weights = advance(to_pointer(job.weights, float32), first)
        for i in range(size):
            w[i] *= weights[i]
    y = advance(to_pointer(job.targets, float64), first)
    if job.has_labels:
        y, labels = _get_float_buffer(scratch, 1), advance(to_pointer(job.targets, float32), first)
        label = float32(job.next + (job.outputs == 1))
        for i in range(size):
            y[i] = 1.0 if labels[i] == label else 0.0
    if job.outputs > 1:
        shifted = _get_float_buffer(scratch, 2)
        normalisers = advance(to_pointer(job.normalisers, float64), first)
        for i in range(size):
            shifted[i] = scores[i] - normalisers[i]
        scores = shifted
    pairs = advance(to_pointer(job.pairs, int64), first)
    if job.given_pairs:
        pair_values = advance(
            to_pointer(job.given_pairs, float64), 2 * (job.next * job.rows + first)
        )
        for i in range(size):
            pairs[i] = losses.pack_pair(pair_values[2 * i], pair_values[2 * i + 1], w[i])
    else:
        losses.compute_gradients(job.loss, job.parameter, scores, y, w, size, pairs)
    gradient, hessian = maxima[0], maxima[1]
    for i in range(size):
        gradient = max(gradient, pairs[i] & 0x7FFFFFFF)
        hessian = max(hessian, pairs[i] >> 32 & 0x7FFFFFFF)
    maxima[0], maxima[1] = gradient, hessian


@inlined
def _add_leaves(leaves: Any, values: Any, size: int, scores: Any) -> None:
    for i in range(size):
        scores[i] += values[int64(leaves[i])]
    for i in range(size):
        leaves[i] = 0


def update_scores_and_gradients(job: Any, lane: int, lane_count: int) -> None:
    """Adds the finished tree to the scores, and computes the gradients for the next."""
    scratch, report = get_scratch(job, lane), advance(to_pointer(job.reports, int64), lane * REPORT)
    for index in range(REPORT):
        report[index] = 0
    for first in range(lane * job.block, job.rows, lane_count * job.block):
        size = min(job.block, job.rows - first)
        for split_index in range(job.split_count):
            route(job, split_index, first, advance(scratch, BITS), scratch)
        if job.updated >= 0:
            scores, values = _get_scores(job, job.updated, first), to_pointer(job.values, float64)
            if job.wide_leaves:
                _add_leaves(advance(to_pointer(job.leaves, uint16), first), values, size, scores)
            else:
                _add_leaves(advance(to_pointer(job.leaves, uint8), first), values, size, scores)
        if job.next == 0:
            if job.outputs > 1:
                _normalise(job, first, size, _get_float_buffer(scratch, 0))
            if job.validation_bits:
                _add_validation_loss(job, first, scratch, advance(report, MAXIMA))
            if job.draw_level:
                _draw_rows(job, first)
        if job.next >= 0:
            _compute_gradients(job, first, size, scratch, report)


def count_residuals(job: Any, lane: int, lane_count: int) -> None:
    """Sums each leaf's weights by one digit of the residuals' keys, where higher digits match."""
    scratch, shift, prefixes = get_scratch(job, lane), job.shift, to_pointer(job.prefixes, int64)
    out = advance(to_pointer(job.out, int64), lane * job.leaf_count * DIGITS)
    rows = cast_pointer(scratch, int32)
    scores, y = _get_scores(job, 0, 0), to_pointer(job.targets, float64)
    for first in range(lane * job.block, job.rows, lane_count * job.block):
        words = count_block_words(job, first)
        drawn = advance(to_pointer(job.drawn, int64), first // WORD)
        for split_index in range(job.split_count):
            route(job, split_index, first, advance(scratch, BITS), scratch)
        for i in range(list_rows(drawn, drawn, first, words, rows, 0)):
            row = int64(rows[i])
            bits, leaf = int64(float_bits(float32(y[row] - scores[row]))), get_leaf(job, row)
            key = ((bits ^ (bits >> 31 | 0x80000000)) & 0xFFFFFFFF) >> shift
            weight = float64(to_pointer(job.weights, float32)[row]) if job.weights else 1.0
            if key >> DIGIT_BITS == prefixes[leaf]:
                out[leaf * DIGITS + (key & DIGITS - 1)] += int64(weight * 2**SCALED_BITS)
