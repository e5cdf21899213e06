"""A decoder's geometry, and the canonical order of its matrices."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from torch import Tensor

from tritium_engine.contract import Json, integer, number
from tritium_engine.failure import EngineError
from tritium_engine.kernels.shapes import HeadShape, Rows

MAX_SIZE = 16_000_000
MAX_LAYERS = 4096
LAYER_MATRICES = 7
# Which of a layer's matrices make up each fused matrix.
LAYER_MEMBERS = {"qkv": slice(0, 3), "output": slice(3, 4), "gate_up": slice(4, 6), "down": slice(6, 7)}


class Matrix(NamedTuple):
    name: str
    rows: int  # outputs
    cols: int  # inputs
    start: int  # offset in the flat array of all matrices
    first_row: int  # among the rows of all matrices

    @property
    def elements(self) -> slice:
        return slice(self.start, self.start + self.rows * self.cols)

    @property
    def row_numbers(self) -> slice:
        return slice(self.first_row, self.first_row + self.rows)

    def view(self, flat: Tensor) -> Tensor:
        return flat[self.elements].view(self.rows, self.cols)


class FusedMatrices(NamedTuple):
    """The matmul operands. Query, key and value are adjacent and form one matrix, as do gate and up."""

    embedding: Rows
    qkv: Rows
    output: Rows
    gate_up: Rows
    down: Rows
    head: Rows


@dataclass(frozen=True)
class Architecture:
    layers: int
    hidden: int
    intermediate: int
    vocab: int
    heads: int
    kv_heads: int
    head_dim: int
    rms_epsilon: float
    rope_frequencies: tuple[float, ...]
    tied_head: bool
    qkv_bias: bool
    qk_norm: bool
    sliding_windows: tuple[int, ...]  # by layer, with 0 for full attention
    uses_rope: tuple[bool, ...]  # by layer

    @classmethod
    def parse(cls, given: Json) -> Self:
        keys = ("hidden", "intermediate", "vocab", "heads", "kvHeads", "headDim")
        hidden, intermediate, vocab, heads, kv_heads, head_dim = (
            integer(given[key], key, 1, MAX_SIZE) for key in keys
        )
        frequencies = tuple(number(value, "a RoPE frequency", 0) for value in given["ropeFrequencies"])
        if heads % kv_heads or head_dim != 2 * len(frequencies):
            raise EngineError(
                "input",
                "kvHeads must divide heads, and headDim must be twice the length of ropeFrequencies; "
                "fix the model's config",
            )
        layers = integer(given["layers"], "layers", 1, MAX_LAYERS)
        sliding_windows = tuple(
            integer(value, "a sliding window", 0, MAX_SIZE)
            for value in given.get("slidingWindows", [0] * layers)
        )
        uses_rope = tuple(given.get("usesRope", [True] * layers))
        if not len(sliding_windows) == len(uses_rope) == layers:
            raise EngineError(
                "input",
                "slidingWindows and usesRope must have an item for each layer; fix the model's config",
            )
        return cls(
            layers,
            *(hidden, intermediate, vocab, heads, kv_heads, head_dim),
            number(given["rmsEpsilon"], "rmsEpsilon", 1e-45),
            frequencies,
            *(given["tiedHead"], given["qkvBias"], given["qkNorm"]),
            *(sliding_windows, uses_rope),
        )

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def key_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def qkv_width(self) -> int:
        return self.query_width + 2 * self.key_width

    def head_shape(self, layer: int, window_length: int) -> HeadShape:
        """A sliding window that covers every position becomes full attention, whose kernels are faster."""
        sliding = self.sliding_windows[layer] if self.sliding_windows[layer] < window_length else 0
        return HeadShape(self.heads, self.kv_heads, self.head_dim, window_length, sliding)

    @cached_property
    def matrices(self) -> list[Matrix]:
        projections = [
            ("self_attn.q_proj", self.query_width, self.hidden),
            ("self_attn.k_proj", self.key_width, self.hidden),
            ("self_attn.v_proj", self.key_width, self.hidden),
            ("self_attn.o_proj", self.hidden, self.query_width),
            ("mlp.gate_proj", self.intermediate, self.hidden),
            ("mlp.up_proj", self.intermediate, self.hidden),
            ("mlp.down_proj", self.hidden, self.intermediate),
        ]
        shapes = [("model.embed_tokens", self.vocab, self.hidden)]
        for layer in range(self.layers):
            shapes += [(f"model.layers.{layer}.{name}", rows, cols) for name, rows, cols in projections]
        if not self.tied_head:
            shapes.append(("lm_head", self.vocab, self.hidden))
        matrices, start, first_row = [], 0, 0
        for name, rows, cols in shapes:
            matrices.append(Matrix(f"{name}.weight", rows, cols, start, first_row))
            start, first_row = start + rows * cols, first_row + rows
        return matrices

    @property
    def elements(self) -> int:
        return int(self.matrices[-1].elements.stop)

    @property
    def rows(self) -> int:
        return int(self.matrices[-1].row_numbers.stop)

    @cached_property
    def fused_matrices(self) -> FusedMatrices:
        embedding, query, _, _, output, gate, _, down = self.matrices[:8]
        layers = self.layers, down.elements.stop - query.start, down.row_numbers.stop - query.first_row

        alignment = math.gcd(16, self.hidden, self.intermediate, self.query_width)

        def rows_from(matrix: Matrix, count: int, *repeats: int) -> Rows:
            return Rows(matrix.start, matrix.first_row, count, matrix.cols, alignment, *repeats)

        return FusedMatrices(
            embedding=rows_from(embedding, self.vocab),
            qkv=rows_from(query, self.qkv_width, *layers),
            output=rows_from(output, self.hidden, *layers),
            gate_up=rows_from(gate, 2 * self.intermediate, *layers),
            down=rows_from(down, self.hidden, *layers),
            head=rows_from(embedding if self.tied_head else self.matrices[-1], self.vocab),
        )

    def members(self, fused_name: str, layer: int) -> range:
        """Returns the indices of the matrices that make up a layer's fused matrix, or the head."""
        indices = range(len(self.matrices))
        if fused_name == "head":
            return indices[:1] if self.tied_head else indices[-1:]
        return indices[1 + layer * LAYER_MATRICES :][LAYER_MEMBERS[fused_name]]

    @property
    def rows_by_matrix(self) -> list[Rows]:
        """Like `all_rows`, but with a range for each matrix."""
        alignment = self.fused_matrices.embedding.alignment
        return [Rows(m.start, m.first_row, m.rows, m.cols, alignment) for m in self.matrices]

    @property
    def all_rows(self) -> tuple[Rows, ...]:
        """Covers every row of the model exactly once."""
        return self.fused_matrices[:-1] if self.tied_head else self.fused_matrices
