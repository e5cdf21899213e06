"""The kernels in plain PyTorch. Output arguments come first, and arithmetic is f32 whatever the storage.

In shapes, tokens = windows * length, query_width = heads * head_dim, and qkv_width = (heads + 2 * kv_heads) *
head_dim.
"""

from tritium_engine.kernels.plain import (
    absmean,
    attention,
    block_rounding,
    block_student,
    decoding,
    embedding,
    ladder,
    loss,
    norm,
    qk_norm_rope,
    swiglu,
)


class Kernels:
    embedding_backward = staticmethod(embedding.backward)
    rms_norm_forward = staticmethod(norm.forward)
    rms_norm_backward = staticmethod(norm.backward)
    qk_norm_rope_forward = staticmethod(qk_norm_rope.forward)
    qk_norm_rope_backward = staticmethod(qk_norm_rope.backward)
    attention_forward = staticmethod(attention.forward)
    attention_backward = staticmethod(attention.backward)
    attention_decode = staticmethod(decoding.attend)
    sample_tokens = staticmethod(decoding.sample)
    swiglu_forward = staticmethod(swiglu.forward)
    swiglu_backward = staticmethod(swiglu.backward)
    dense_loss = staticmethod(loss.dense)
    sparse_loss = staticmethod(loss.sparse)
    update_absmean = staticmethod(absmean.update)
    ladder_backward = staticmethod(ladder.backward)
    update_gains = staticmethod(ladder.update_gains)
    update_ladder = staticmethod(ladder.update)
    dequantise_blocks = staticmethod(block_student.dequantise)
    blocks_backward = staticmethod(block_student.backward)
    update_codes = staticmethod(block_student.update_codes)
    fit_groups = staticmethod(block_rounding.fit)
    round_groups = staticmethod(block_rounding.round_groups)
