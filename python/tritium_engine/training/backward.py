"""The backward pass, a segment of layers at a time. It is the forward pass read from its end."""

from typing import Protocol

from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.products import multiply
from tritium_engine.model.forward import Activations, ForwardPass


class GradientSink(Protocol):
    def take(self, product: str, layers: range, output_gradients: Tensor, inputs: Tensor) -> None:
        """`product` names one of `Matrices`. Tensors are [layer, token, width]; the head is one layer."""


class BackwardPass:
    def __init__(
        self,
        arena: Arena,
        forward: ForwardPass,
        sink: GradientSink,
        norm_gradients: Tensor | None,
        slots: int,
    ) -> None:
        self._forward, self._decoder = forward, forward.decoder
        self._sink, self._norm_gradients = sink, norm_gradients
        architecture, tokens = forward.decoder.architecture, len(forward.head_input)
        hidden = architecture.hidden

        def take(*shape: int) -> Tensor:
            return arena.take("activations", *shape, dtype=forward.decoder.dtype)

        self.stream = arena.take("activations", tokens, hidden)
        # Each product's output gradient waits for its segment's end, when all its layers share one call.
        self._qkv = take(slots, tokens, architecture.qkv_width)
        self._output = take(slots, tokens, hidden)
        self._gate_up = take(slots, tokens, 2 * architecture.intermediate)
        # A layer reads the slot after its own, and writes its own for the layer below.
        self._down = take(slots + 1, tokens, hidden)
        self._norm_terms = (
            None if norm_gradients is None else arena.take("activations", 2 * slots, tokens, hidden)
        )
        self._normed = take(tokens, hidden)
        self._gated = take(tokens, architecture.intermediate)
        self._attended = take(tokens, architecture.query_width)
        self._heads = arena.take("activations", tokens, 3, architecture.heads, architecture.head_dim)

    def run_head(self, logit_gradient: Tensor, stream: Tensor) -> None:
        self._sink.take("head", range(1), logit_gradient[None], self._forward.head_input[None])
        multiply(self._normed, logit_gradient, self._decoder.matrices.head)
        self.stream.zero_()
        last = len(self._decoder.norms) - 1
        self._through_norm(self._down[0], stream, last, 0)
        self._sum_norm_terms(last, 1)

    def run_layers(self, kept: Activations, layers: range) -> None:
        count = len(layers)
        self._down[count].copy_(self.stream)
        for at in reversed(range(count)):
            self._run_layer(kept, layers[at], at)
        for product, outputs, inputs in (
            ("qkv", self._qkv, kept.attention_input),
            ("output", self._output, kept.attended),
            ("gate_up", self._gate_up, kept.mlp_input),
            ("down", self._down[1:], kept.gated),
        ):
            self._sink.take(product, layers, outputs[:count], inputs[:count])
        self._sum_norm_terms(2 * layers.start, 2 * count)

    def _run_layer(self, kept: Activations, layer: int, at: int) -> None:
        kernels, matrices, shape = self._decoder.device.kernels, self._decoder.matrices, self._forward.shape
        multiply(self._gated, self._down[at + 1], matrices.down[layer])
        kernels.gate_backward(self._gate_up[at], self._gated, kept.gate_up[at])
        multiply(self._normed, self._gate_up[at], matrices.gate_up[layer])
        self._through_norm(self._output[at], kept.middle[at], 2 * layer + 1, 2 * at + 1)

        multiply(self._attended, self._output[at], matrices.output[layer])
        kernels.attend_backward(
            self._heads, self._attended, kept.attended[at], kept.log_sums[at], kept.heads[at], shape
        )
        constants = self._forward.head_constants(layer)
        kernels.prepare_heads_backward(self._qkv[at], self._heads, kept.projected[at], constants, shape)
        multiply(self._normed, self._qkv[at], matrices.qkv[layer])
        self._through_norm(self._down[at], kept.stream[at], 2 * layer, 2 * at)

    def _through_norm(self, branch: Tensor, total: Tensor, norm: int, slot: int) -> None:
        terms = None if self._norm_terms is None else self._norm_terms[slot]
        weight, epsilon = self._decoder.norms[norm], self._decoder.architecture.rms_epsilon
        self._decoder.device.kernels.normalise_backward(
            self.stream, branch, terms, self._normed, total, weight, epsilon
        )

    def _sum_norm_terms(self, first: int, count: int) -> None:
        if self._norm_gradients is not None and self._norm_terms is not None:
            self._norm_gradients[first : first + count].add_(self._norm_terms[:count].sum(1))
