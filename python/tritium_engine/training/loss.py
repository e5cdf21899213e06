"""Cross-entropy against any of the three teachers."""

import torch

from tritium_engine.arena import Arena
from tritium_engine.failure import EngineError
from tritium_engine.kernels.matmul import matmul
from tritium_engine.model.decoder import Decoder
from tritium_engine.model.inference import Inference
from tritium_engine.model.source import ModelSource
from tritium_engine.training.batch import Batch
from tritium_engine.training.settings import Settings


class LiveTeacher:
    """A teacher model that runs on each batch, in the student's precision."""

    def __init__(self, arena: Arena, source: ModelSource, student: Decoder, settings: Settings) -> None:
        vocab = student.architecture.vocab
        if source.architecture.vocab != vocab:
            raise EngineError(
                "input",
                f"the teacher's vocabulary has {source.architecture.vocab} tokens and the student's {vocab}; "
                "use a teacher with the student's tokenizer",
            )
        self._source = source
        self._decoder = Decoder(arena, "teacher", source.architecture, student.dtype)
        self._inference = Inference(arena, self._decoder, settings.batch_windows, settings.seq_len)
        self._logits = arena.allocate("teacher", settings.batch_tokens, vocab)
        self._probabilities = arena.allocate("teacher", settings.batch_tokens, vocab)

    def load(self) -> None:
        self._decoder.read_all(self._source)

    def predict(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns probabilities [tokens, vocab]."""
        matmul(self._logits, self._inference.head_input(tokens), self._decoder.matrices.head.T)
        return torch.softmax(self._logits, 1, out=self._probabilities)


class Loss:
    def __init__(self, arena: Arena, decoder: Decoder, settings: Settings) -> None:
        self._kernels, self._settings = decoder.device.kernels, settings
        shape = settings.batch_tokens, decoder.architecture.vocab
        self.logits = arena.allocate("activations", *shape)
        is_f32 = decoder.dtype == torch.float32
        self.gradient = self.logits if is_f32 else arena.allocate("activations", *shape, dtype=decoder.dtype)
        # The mean loss over this rank's tokens. It is complete after the step's last batch.
        self.mean = arena.allocate("activations", 1, dtype=torch.float64)
        self._by_token = arena.allocate("activations", settings.batch_tokens)
        source = settings.live_teacher
        self.live_teacher = None if source is None else LiveTeacher(arena, source, decoder, settings)

    def compute(self, batch: Batch) -> None:
        """Computes `gradient` [tokens, vocab] from `logits` [tokens, vocab], and adds the batch to `mean`."""
        gradient_scale = 1 / (self._settings.windows * self._settings.seq_len)
        operands = self._by_token, self.gradient, self.logits
        if self.live_teacher:
            self._kernels.dense_loss(*operands, self.live_teacher.predict(batch.tokens), gradient_scale)
        elif self._settings.entries:
            self._kernels.sparse_loss(*operands, batch.teacher.unflatten(1, (-1, 2)), gradient_scale)
        else:
            self._kernels.dense_loss(*operands, batch.teacher.view(torch.float32), gradient_scale)
        self.mean.add_(self._by_token.sum(dtype=torch.float64), alpha=gradient_scale)
