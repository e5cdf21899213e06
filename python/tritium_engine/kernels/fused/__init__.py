"""Triton versions of the plain kernels. None uses atomics or autotuning, so results are deterministic.

Each wrapper has the signature of the function with the same name in kernels/plain.
"""

from tritium_engine.kernels.fused import (
    absmean,
    attention,
    attention_backward,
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
from tritium_engine.kernels.plain import Kernels


class FusedKernels(Kernels):
    embedding_backward = staticmethod(embedding.backward)
    rms_norm_forward = staticmethod(norm.forward)
    rms_norm_backward = staticmethod(norm.backward)
    qk_norm_rope_forward = staticmethod(qk_norm_rope.forward)
    qk_norm_rope_backward = staticmethod(qk_norm_rope.backward)
    attention_forward = staticmethod(attention.forward)
    attention_backward = staticmethod(attention_backward.backward)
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
