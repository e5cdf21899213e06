"""The plain kernels again, in Triton. None uses atomics or timed tuning, so their bits never vary."""

from tritium_engine.kernels.fused import (
    absmean,
    attention,
    attention_backward,
    embedding,
    heads,
    ladder,
    loss,
    norm,
    swiglu,
)
from tritium_engine.kernels.plain import Kernels


class FusedKernels(Kernels):
    embed_backward = staticmethod(embedding.backward)
    normalise = staticmethod(norm.forward)
    normalise_backward = staticmethod(norm.backward)
    prepare_heads = staticmethod(heads.forward)
    prepare_heads_backward = staticmethod(heads.backward)
    attend = staticmethod(attention.forward)
    attend_backward = staticmethod(attention_backward.backward)
    gate = staticmethod(swiglu.forward)
    gate_backward = staticmethod(swiglu.backward)
    dense_loss = staticmethod(loss.dense)
    sparse_loss = staticmethod(loss.sparse)
    update_absmean = staticmethod(absmean.update)
    measure_ladder = staticmethod(ladder.measure)
    update_gains = staticmethod(ladder.update_gains)
    update_ladder = staticmethod(ladder.update)
