"""The kernels in plain PyTorch. Outputs come first, and all arithmetic is f32 whatever the storage."""

from tritium_engine.kernels.plain import absmean, attention, embedding, heads, ladder, loss, norm, swiglu


class Kernels:
    embed_backward = staticmethod(embedding.backward)
    normalise = staticmethod(norm.forward)
    normalise_backward = staticmethod(norm.backward)
    prepare_heads = staticmethod(heads.forward)
    prepare_heads_backward = staticmethod(heads.backward)
    attend = staticmethod(attention.forward)
    attend_backward = staticmethod(attention.backward)
    gate = staticmethod(swiglu.forward)
    gate_backward = staticmethod(swiglu.backward)
    dense_loss = staticmethod(loss.dense)
    sparse_loss = staticmethod(loss.sparse)
    update_absmean = staticmethod(absmean.update)
    measure_ladder = staticmethod(ladder.measure)
    update_gains = staticmethod(ladder.update_gains)
    update_ladder = staticmethod(ladder.update)
