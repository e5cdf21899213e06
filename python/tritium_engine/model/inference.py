"""Forward passes that save no activations."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.failure import EngineError
from tritium_engine.kernels.matmul import matmul
from tritium_engine.model.decoder import Decoder, check_tokens
from tritium_engine.model.forward import Activations, ForwardPass

# Logits are by far the widest activation, so they are computed for this many tokens at a time.
LOGIT_TOKENS = 128
# Scoring's memory per logit: the f32 value and two f64 temporaries.
SCORING_BYTES = 20


class Inference:
    def __init__(self, arena: Arena, decoder: Decoder, windows: int, length: int) -> None:
        self._forward = ForwardPass(arena, decoder, windows, length)
        self._activations = Activations(arena, decoder, 1, windows, length)
        self._residual = arena.allocate("activations", windows * length, decoder.architecture.hidden)

    def head_input(self, tokens: Tensor) -> Tensor:
        """Runs the decoder on tokens [tokens], and returns the final norm's output [tokens, hidden]."""
        layers = range(self._forward.decoder.architecture.layers)
        self._forward.embed(self._residual, tokens)
        self._forward.layers_forward(self._residual, self._activations, self._residual, layers)
        self._forward.final_norm(self._residual)
        return self._forward.head_input


def window_logits(decoder: Decoder, tokens: Sequence[int]) -> Iterator[tuple[slice, Tensor]]:
    """Yields chunks of one window as (positions, logits [positions, vocab]), checked to be finite.

    Windows are never batched, so results do not depend on how the caller groups them.
    """
    ids = torch.from_numpy(check_tokens(tokens, decoder.architecture.vocab)).to(decoder.device.torch_device)
    head_input = Inference(Arena(decoder.device), decoder, 1, len(ids)).head_input(ids)
    for first in range(0, len(ids), LOGIT_TOKENS):
        inputs = head_input[first : first + LOGIT_TOKENS]
        logits = torch.empty(len(inputs), decoder.architecture.vocab, device=ids.device)
        matmul(logits, inputs, decoder.matrices.head.T)
        if not logits.isfinite().all():
            raise EngineError(
                "stage", "the model's logits are not finite; check its weights for extreme values"
            )
        yield slice(first, first + len(inputs)), logits


def _targets(decoder: Decoder, tokens: Sequence[int]) -> Tensor:
    targets = torch.from_numpy(check_tokens(tokens, decoder.architecture.vocab)[1:]).long()
    if len(tokens) < 2:
        raise EngineError("input", "a window of one token predicts nothing; score at least two")
    return targets.to(decoder.device.torch_device)


def score_window(decoder: Decoder, tokens: Sequence[int]) -> float:
    """Returns the summed negative log likelihood of all tokens but the first."""
    targets = _targets(decoder, tokens)
    return -sum(
        float(logits.double().log_softmax(1).gather(1, targets[positions, None]).sum())
        for positions, logits in window_logits(decoder, tokens[:-1])
    )


def compare_window(decoder: Decoder, reference: Decoder, tokens: Sequence[int]) -> dict[str, float]:
    """Returns the WindowComparison of engine.ts."""
    if decoder.architecture.vocab != reference.architecture.vocab:
        raise EngineError(
            "input", "the two models' vocabularies differ in size; compare a model with its source"
        )
    targets = _targets(decoder, tokens)
    sums = {"loss": 0.0, "referenceLoss": 0.0, "divergence": 0.0, "agreements": 0.0}
    chunks = zip(window_logits(decoder, tokens[:-1]), window_logits(reference, tokens[:-1]), strict=True)
    for (positions, logits), (_, reference_logits) in chunks:
        found, expected = logits.double().log_softmax(1), reference_logits.double().log_softmax(1)
        sums["loss"] -= float(found.gather(1, targets[positions, None]).sum())
        sums["referenceLoss"] -= float(expected.gather(1, targets[positions, None]).sum())
        sums["divergence"] += float((expected.exp() * (expected - found)).sum(1).clamp(min=0).sum())
        sums["agreements"] += float((logits.argmax(1) == reference_logits.argmax(1)).sum())
    return sums
