"""Matrix multiplication, by BLAS on either device. bf16 operands accumulate in f32."""

import torch
from torch import Tensor


def matmul(out: Tensor, left: Tensor, right: Tensor) -> None:
    """out [m, n] = left [m, k] @ right [k, n]"""
    if out.dtype == left.dtype:
        torch.mm(left, right, out=out)
    else:
        torch.mm(left, right, out_dtype=out.dtype, out=out)


def weight_gradients(out: Tensor, output_gradients: Tensor, inputs: Tensor, *, accumulate: bool) -> None:
    """out [layers, rows, cols] (+)= output_gradients [layers, tokens, rows]^T @ inputs.

    `inputs` is [layers, tokens, cols].
    """
    left, beta = output_gradients.mT, int(accumulate)
    if not out.is_cuda:
        # On the CPU, baddbmm would copy an output whose layers are not contiguous.
        for layer, target in enumerate(out):
            target.addmm_(left[layer], inputs[layer], beta=beta)
    elif out.dtype == left.dtype:
        out.baddbmm_(left, inputs, beta=beta)
    else:
        torch.baddbmm(out, left, inputs, out_dtype=out.dtype, beta=beta, out=out)
