"""Cross-entropy and its gradient. One program per token reads the logits twice, once for each."""

import triton
import triton.language as tl
from torch import Tensor

from tritium_engine.kernels.fused.blocks import next_power_of_2, warp_count

MAX_BLOCK = 8192
MAX_ENTRIES_BLOCK = 256


@triton.jit
def _softmax_terms(logits, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    """Returns the maximum of logits [VOCAB], and the sum of exp(logit - maximum)."""
    row_max, total = tl.full([], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    for first in range(0, VOCAB, BLOCK):
        ids = first + tl.arange(0, BLOCK)
        values = tl.load(logits + ids, ids < VOCAB, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(values))
        row_max, total = new_max, total * tl.exp(row_max - new_max) + tl.exp(values - new_max)
    return row_max, tl.sum(total)


@triton.jit
def _dense(losses, gradient, logits, teacher, gradient_scale, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    """Computes one token's loss and gradient [VOCAB] against teacher probabilities [VOCAB]."""
    row = tl.program_id(0).to(tl.int64) * VOCAB
    row_max, total = _softmax_terms(logits + row, VOCAB, BLOCK)
    masses, target_term = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for first in range(0, VOCAB, BLOCK):
        ids = first + tl.arange(0, BLOCK)
        masses += tl.load(teacher + row + ids, ids < VOCAB, 0.0)
    mass = tl.sum(masses)
    for first in range(0, VOCAB, BLOCK):
        ids = first + tl.arange(0, BLOCK)
        values = tl.load(logits + row + ids, ids < VOCAB, 0.0) - row_max
        target = tl.load(teacher + row + ids, ids < VOCAB, 0.0)
        target_term -= target * values
        tl.store(
            gradient + row + ids, gradient_scale * (tl.exp(values) * (mass / total) - target), ids < VOCAB
        )
    tl.store(losses + tl.program_id(0), mass * tl.log(total) + tl.sum(target_term))


@triton.jit
def _entries(pairs, first, ENTRIES: tl.constexpr, ENTRIES_BLOCK: tl.constexpr):
    entries = first + tl.arange(0, ENTRIES_BLOCK)
    weights = tl.load(pairs + 2 * entries + 1, entries < ENTRIES, 0).to(tl.float32, bitcast=True)
    return entries, tl.load(pairs + 2 * entries, entries < ENTRIES, 0), weights


@triton.jit
def _sparse(
    losses,
    gradient,
    logits,
    pairs,
    chosen,
    gradient_scale,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
    ENTRIES: tl.constexpr,
    ENTRIES_BLOCK: tl.constexpr,
):
    """Computes one token's loss and gradient [VOCAB] against pairs [ENTRIES, 2]."""
    token = tl.program_id(0).to(tl.int64)
    gradient, logits = gradient + token * VOCAB, logits + token * VOCAB
    pairs, chosen = pairs + token * (2 * ENTRIES), chosen + token * ENTRIES
    row_max, total = _softmax_terms(logits, VOCAB, BLOCK)
    masses, target_term = tl.zeros([ENTRIES_BLOCK], tl.float32), tl.zeros([ENTRIES_BLOCK], tl.float32)
    for first in range(0, ENTRIES, ENTRIES_BLOCK):
        entries, chosen_ids, weights = _entries(pairs, first, ENTRIES, ENTRIES_BLOCK)
        chosen_values = tl.load(logits + chosen_ids) - row_max
        # Save these logits, since the gradient may overwrite them.
        tl.store(chosen + entries, chosen_values, entries < ENTRIES)
        masses, target_term = masses + weights, target_term - weights * chosen_values
    mass = tl.sum(masses)
    tl.store(losses + token, mass * tl.log(total) + tl.sum(target_term))

    # The three passes assign an element to different threads, so they need barriers between them.
    tl.debug_barrier()
    for first in range(0, VOCAB, BLOCK):
        ids = first + tl.arange(0, BLOCK)
        values = tl.load(logits + ids, ids < VOCAB, 0.0) - row_max
        tl.store(gradient + ids, gradient_scale * (tl.exp(values) * (mass / total)), ids < VOCAB)
    tl.debug_barrier()
    for first in range(0, ENTRIES, ENTRIES_BLOCK):
        entries, chosen_ids, weights = _entries(pairs, first, ENTRIES, ENTRIES_BLOCK)
        expected = tl.exp(tl.load(chosen + entries, entries < ENTRIES, 0.0)) * (mass / total)
        tl.store(gradient + chosen_ids, gradient_scale * (expected - weights), weights != 0)


def dense(losses: Tensor, gradient: Tensor, logits: Tensor, teacher: Tensor, gradient_scale: float) -> None:
    """Writes losses [tokens] and gradient [tokens, vocab], from logits and teacher [tokens, vocab]."""
    tokens, vocab = logits.shape
    block = min(MAX_BLOCK, next_power_of_2(vocab))
    _dense[(tokens,)](
        losses, gradient, logits, teacher, gradient_scale, vocab, block, num_warps=warp_count(block)
    )


def sparse(losses: Tensor, gradient: Tensor, logits: Tensor, pairs: Tensor, gradient_scale: float) -> None:
    """Like `dense`, for a teacher given as pairs [tokens, entries, (id, the bits of an f32 weight)]."""
    (tokens, vocab), entries = logits.shape, pairs.shape[1]
    block, chosen = min(MAX_BLOCK, next_power_of_2(vocab)), logits.new_empty(tokens, entries)
    sizes = vocab, block, entries, min(MAX_ENTRIES_BLOCK, next_power_of_2(entries))
    _sparse[(tokens,)](
        losses, gradient, logits, pairs, chosen, gradient_scale, *sizes, num_warps=warp_count(block)
    )
