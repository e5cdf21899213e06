"""The backward pass, one segment of layers at a time."""

from typing import Protocol

from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.kernels.matmul import matmul
from tritium_engine.model.forward import Activations, ForwardPass


class GradientSink(Protocol):
    def on_linear_gradients(
        self, matrix_name: str, layers: range, output_gradients: Tensor, inputs: Tensor
    ) -> None:
        """Receives a matrix's output gradients [layers, tokens, rows] and inputs [layers, tokens, cols].

        `matrix_name` is an attribute of `Matrices`. The head counts as one layer.
        """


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

        def allocate(*shape: int) -> Tensor:
            return arena.allocate("activations", *shape, dtype=forward.decoder.dtype)

        self.residual = arena.allocate("activations", tokens, hidden)
        # Output gradients are kept until the segment ends, so that one batched matmul gives the weight
        # gradients of all its layers.
        self._qkv = allocate(slots, tokens, architecture.qkv_width)
        self._output = allocate(slots, tokens, hidden)
        self._gate_up = allocate(slots, tokens, 2 * architecture.intermediate)
        # A layer reads the slot after its own, and writes its own for the layer below.
        self._down = allocate(slots + 1, tokens, hidden)
        self._norm_terms = (
            None if norm_gradients is None else arena.allocate("activations", 2 * slots, tokens, hidden)
        )
        self._normed = allocate(tokens, hidden)
        self._gated = allocate(tokens, architecture.intermediate)
        self._attention_output = allocate(tokens, architecture.query_width)
        self._qkv_by_head = arena.allocate(
            "activations", tokens, 3, architecture.heads, architecture.head_dim
        )

    def head_backward(self, logit_gradient: Tensor, residual: Tensor) -> None:
        """Backward through the head and the final norm, which initialises `self.residual`.

        `logit_gradient` is [tokens, vocab], and `residual` is the last layer's output [tokens, hidden].
        """
        self._sink.on_linear_gradients("head", range(1), logit_gradient[None], self._forward.head_input[None])
        matmul(self._normed, logit_gradient, self._decoder.matrices.head)
        self.residual.zero_()
        last = len(self._decoder.norms) - 1
        self._norm_backward(self._down[0], residual, last, 0)
        self._sum_norm_terms(last, 1)

    def layers_backward(self, saved: Activations, layers: range) -> None:
        """Takes the gradient `self.residual` [tokens, hidden] back through `layers`."""
        count = len(layers)
        self._down[count].copy_(self.residual)
        for slot in reversed(range(count)):
            self._layer_backward(saved, layers[slot], slot)
        for matrix_name, outputs, inputs in (
            ("qkv", self._qkv, saved.attention_input),
            ("output", self._output, saved.attention_output),
            ("gate_up", self._gate_up, saved.mlp_input),
            ("down", self._down[1:], saved.gated),
        ):
            self._sink.on_linear_gradients(matrix_name, layers, outputs[:count], inputs[:count])
        self._sum_norm_terms(2 * layers.start, 2 * count)

    def _layer_backward(self, saved: Activations, layer: int, slot: int) -> None:
        """Backward through one layer's MLP and then its attention, with the activations in `slot`."""
        kernels, matrices = self._decoder.device.kernels, self._decoder.matrices
        shape = self._forward.shapes[layer]
        matmul(self._gated, self._down[slot + 1], matrices.down[layer])
        kernels.swiglu_backward(self._gate_up[slot], self._gated, saved.gate_up[slot])
        matmul(self._normed, self._gate_up[slot], matrices.gate_up[layer])
        self._norm_backward(self._output[slot], saved.mid_residual[slot], 2 * layer + 1, 2 * slot + 1)

        matmul(self._attention_output, self._output[slot], matrices.output[layer])
        kernels.attention_backward(
            self._qkv_by_head,
            self._attention_output,
            saved.attention_output[slot],
            saved.logsumexp[slot],
            saved.qkv[slot],
            shape,
        )
        constants = self._forward.head_constants(layer)
        kernels.qk_norm_rope_backward(
            self._qkv[slot], self._qkv_by_head, saved.projected[slot], constants, shape
        )
        matmul(self._normed, self._qkv[slot], matrices.qkv[layer])
        self._norm_backward(self._down[slot], saved.residual[slot], 2 * layer, 2 * slot)

    def _norm_backward(self, branch: Tensor, norm_input: Tensor, norm: int, slot: int) -> None:
        """Takes `self._normed` back through a norm whose input was `norm_input` [tokens, hidden].

        Adds the result to `self.residual`, and copies the sum to `branch`.
        """
        terms = None if self._norm_terms is None else self._norm_terms[slot]
        weight, epsilon = self._decoder.norms[norm], self._decoder.architecture.rms_epsilon
        self._decoder.device.kernels.rms_norm_backward(
            self.residual, branch, terms, self._normed, norm_input, weight, epsilon
        )

    def _sum_norm_terms(self, first: int, count: int) -> None:
        if self._norm_gradients is not None and self._norm_terms is not None:
            self._norm_gradients[first : first + count].add_(self._norm_terms[:count].sum(1))
