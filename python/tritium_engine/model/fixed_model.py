"""A model for inference only: a source model, its naive quantisation or an artifact. Always f32."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tritium_engine.arena import Arena
from tritium_engine.contract import Json, integer, number
from tritium_engine.device import Device
from tritium_engine.failure import EngineError, explain_out_of_memory
from tritium_engine.files import File
from tritium_engine.model import absmean
from tritium_engine.model.architecture import MAX_SIZE
from tritium_engine.model.decoder import Decoder
from tritium_engine.model.inference import compare_window, score_window, window_logits
from tritium_engine.model.row_chunks import map_row_chunks
from tritium_engine.model.samples import sample
from tritium_engine.model.source import ModelSource, first_non_finite_row
from tritium_engine.model.streamed import read_streamed

running = explain_out_of_memory("running the model", "free some, or lower seq_len")


class FixedModel:
    @explain_out_of_memory("loading the model", "free some, or use a larger GPU or the native engine")
    def __init__(
        self, device: Device, source: ModelSource, naive_planes: int | None, *, streams: bool
    ) -> None:
        self._decoder: Decoder | None
        if streams:
            assert naive_planes is None
            self._decoder = read_streamed(device, source)
            return
        decoder = self._decoder = Decoder(Arena(device), "weights", source.architecture, torch.float32)
        if naive_planes is None:
            decoder.read_all(source)
        else:
            _read_quantised(decoder, source, integer(naive_planes, "naivePlanes", 1, absmean.MAX_PLANES))

    @running
    def score_window(self, tokens: Sequence[int]) -> float:
        return score_window(self._open(), tokens)

    @running
    def compare_window(self, reference: "FixedModel", tokens: Sequence[int]) -> dict[str, float]:
        return compare_window(self._open(), reference._open(), tokens)

    @running
    def write_probabilities(self, windows: Sequence[Sequence[int]], target: Json) -> None:
        with File(target, "write", "the teacher's probabilities") as file:
            offset = 0
            for tokens in windows:
                for _, logits in window_logits(self._open(), tokens):
                    offset += _write(file, offset, logits.softmax(1))

    @running
    def write_samples(self, windows: Sequence[Json], entries: int, target: Json) -> None:
        integer(entries, "entries", 1, MAX_SIZE)
        with File(target, "write", "the teacher's samples") as file:
            offset = 0
            for window in windows:
                draws = torch.tensor(
                    [number(d, "a draw", 0, 1) for d in window["draws"]], dtype=torch.float64
                )
                if len(draws) != len(window["tokens"]):
                    raise EngineError("input", "a window's draws and tokens differ in number; give one each")
                for positions, logits in window_logits(self._open(), window["tokens"]):
                    pairs = sample(logits.softmax(1), draws[positions].to(logits.device), entries)
                    offset += _write(file, offset, pairs)

    def close(self) -> None:
        self._decoder = None
        torch.cuda.empty_cache()

    def _open(self) -> Decoder:
        if self._decoder is None:
            raise EngineError("stage", "the model is closed; load it again")
        return self._decoder


def _write(file: File, offset: int, values: Tensor) -> int:
    file.write(offset, values.cpu().numpy())
    return values.nbytes


def _read_quantised(decoder: Decoder, source: ModelSource, planes: int) -> None:
    decoder.read_vectors(source)
    for matrix in decoder.architecture.matrices:
        values = source.matrix(matrix)
        _quantise_in_place(values, planes)
        if first_non_finite_row(values) is not None:
            raise source.too_large(matrix)
        decoder.matrices.flat[matrix.elements] = values.flatten()


def _quantise_in_place(matrix: Tensor, planes: int) -> None:
    values = matrix.numpy()

    def quantise(rows: slice) -> None:
        values[rows] = absmean.fit(values[rows], planes).weights()

    map_row_chunks(quantise, *values.shape)
