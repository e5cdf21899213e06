"""Unbiased sparse samples of a distribution: likely tokens exactly, and a systematic sample of the rest."""

import torch
from torch import Tensor

# Probabilities are summed in fixed point, because a GPU's cumulative sum of floats is not deterministic.
UNIT = 2.0**60


def sample(probabilities: Tensor, draws: Tensor, entries: int) -> Tensor:
    """Samples probabilities [tokens, vocab] with draws [tokens], as `writeSamples` in engine.ts defines.

    Returns [tokens, entries, (id, the bits of an f32 weight)].
    """
    tokens, vocab = probabilities.shape
    mass = (probabilities * UNIT).long()
    largest, largest_ids = mass.topk(min(entries, vocab))
    ranks = torch.arange(largest.shape[1], device=mass.device)

    # The j-th largest is kept if it reaches the threshold that results from keeping all larger ones.
    remaining = mass.sum(1, keepdim=True) - (largest.cumsum(1) - largest)
    kept = (largest > 0) & (largest > (remaining - 1) // (entries - ranks))
    kept_count = kept.sum(1, keepdim=True)
    running = mass.scatter_(1, largest_ids, largest * ~kept).cumsum_(1)
    threshold = running[:, -1:] // (entries - kept_count).clamp(min=1)

    first_point = torch.minimum((draws[:, None] * threshold).long(), (threshold - 1).clamp(min=0))
    points = first_point + (ranks - kept_count).clamp(min=0) * threshold
    # With nothing left to sample this gives `vocab`, which sorts last.
    sampled_ids = torch.searchsorted(running, points, right=True)
    ids, order = torch.where(kept, largest_ids, sampled_ids).sort(1)
    weights = torch.where(kept, probabilities.gather(1, largest_ids), (threshold.double() / UNIT).float())

    pairs = torch.zeros(tokens, entries, 2, dtype=torch.int32, device=mass.device)
    filled = torch.stack([ids.int(), weights.gather(1, order).view(torch.int32)], dim=2)
    pairs[:, : len(ranks)] = filled * (ids < vocab)[..., None]
    return pairs
