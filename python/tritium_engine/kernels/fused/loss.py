"""A program for each token, which reads its logits twice: for their softmax, then for the gradient."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import padded, warps_for

WIDEST_BLOCK = 8192
MOST_ENTRIES = 256


@triton.jit
def _softmax_terms(logits, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    """The largest logit, and the sum of the exponentials below it."""
    peak, total = tl.full([], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    for first in range(0, VOCAB, BLOCK):
        ids = first + tl.arange(0, BLOCK)
        values = tl.load(logits + ids, ids < VOCAB, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(values))
        peak, total = new_peak, total * tl.exp(peak - new_peak) + tl.exp(values - new_peak)
    return peak, tl.sum(total)


@triton.jit
def _dense(losses, gradient, logits, teacher, share, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * VOCAB
    peak, total = _softmax_terms(logits + row, VOCAB, BLOCK)
    masses, below_peak = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for first in range(0, VOCAB, BLOCK):
        ids = first + tl.arange(0, BLOCK)
        masses += tl.load(teacher + row + ids, ids < VOCAB, 0.0)
    mass = tl.sum(masses)
    for first in range(0, VOCAB, BLOCK):
        ids = first + tl.arange(0, BLOCK)
        values = tl.load(logits + row + ids, ids < VOCAB, 0.0) - peak
        target = tl.load(teacher + row + ids, ids < VOCAB, 0.0)
        below_peak -= target * values
        tl.store(gradient + row + ids, share * (tl.exp(values) * (mass / total) - target), ids < VOCAB)
    tl.store(losses + tl.program_id(0), mass * tl.log(total) + tl.sum(below_peak))


@triton.jit
def _entries(pairs, first, ENTRIES: tl.constexpr, RUN: tl.constexpr):
    entries = first + tl.arange(0, RUN)
    weights = tl.load(pairs + 2 * entries + 1, entries < ENTRIES, 0).to(tl.float32, bitcast=True)
    return entries, tl.load(pairs + 2 * entries, entries < ENTRIES, 0), weights


@triton.jit
def _sparse(
    losses,
    gradient,
    logits,
    pairs,
    chosen,
    share,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
    ENTRIES: tl.constexpr,
    RUN: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    gradient, logits = gradient + token * VOCAB, logits + token * VOCAB
    pairs, chosen = pairs + token * (2 * ENTRIES), chosen + token * ENTRIES
    peak, total = _softmax_terms(logits, VOCAB, BLOCK)
    masses, below_peak = tl.zeros([RUN], tl.float32), tl.zeros([RUN], tl.float32)
    for first in range(0, ENTRIES, RUN):
        entries, chosen_ids, weights = _entries(pairs, first, ENTRIES, RUN)
        chosen_values = tl.load(logits + chosen_ids) - peak
        # The gradient is about to replace the logits.
        tl.store(chosen + entries, chosen_values, entries < ENTRIES)
        masses, below_peak = masses + weights, below_peak - weights * chosen_values
    mass = tl.sum(masses)
    tl.store(losses + token, mass * tl.log(total) + tl.sum(below_peak))

    # Each of the three passes gives an element to another thread.
    tl.debug_barrier()
    for first in range(0, VOCAB, BLOCK):
        ids = first + tl.arange(0, BLOCK)
        values = tl.load(logits + ids, ids < VOCAB, 0.0) - peak
        tl.store(gradient + ids, share * (tl.exp(values) * (mass / total)), ids < VOCAB)
    tl.debug_barrier()
    for first in range(0, ENTRIES, RUN):
        entries, chosen_ids, weights = _entries(pairs, first, ENTRIES, RUN)
        expected = tl.exp(tl.load(chosen + entries, entries < ENTRIES, 0.0)) * (mass / total)
        tl.store(gradient + chosen_ids, share * (expected - weights), weights != 0)


def dense(losses: Tensor, gradient: Tensor, logits: Tensor, teacher: Tensor, share: float) -> None:
    tokens, vocab = logits.shape
    block = min(WIDEST_BLOCK, padded(vocab))
    _dense[(tokens,)](losses, gradient, logits, teacher, share, vocab, block, num_warps=warps_for(block))


def sparse(losses: Tensor, gradient: Tensor, logits: Tensor, pairs: Tensor, share: float) -> None:
    (tokens, vocab), entries = logits.shape, pairs.shape[1]
    block, chosen = min(WIDEST_BLOCK, padded(vocab)), logits.new_empty(tokens, entries)
    sizes = vocab, block, entries, min(MOST_ENTRIES, padded(entries))
    _sparse[(tokens,)](losses, gradient, logits, pairs, chosen, share, *sizes, num_warps=warps_for(block))
