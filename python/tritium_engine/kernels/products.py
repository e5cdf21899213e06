"""Matrix products, which BLAS does on either device. bf16 operands are summed in f32."""

import torch
from torch import Tensor


def multiply(out: Tensor, left: Tensor, right: Tensor) -> None:
    if out.dtype == left.dtype:
        torch.mm(left, right, out=out)
    else:
        torch.mm(left, right, out_dtype=out.dtype, out=out)


def weight_gradients(out: Tensor, output_gradients: Tensor, inputs: Tensor, *, accumulate: bool) -> None:
    """out[layer] = output_gradients[layer]^T inputs[layer], for a stack of layers in one call."""
    left, beta = output_gradients.mT, int(accumulate)
    if not out.is_cuda:
        # The processor's batched product would copy an output whose layers lie apart.
        for layer, target in enumerate(out):
            target.addmm_(left[layer], inputs[layer], beta=beta)
    elif out.dtype == left.dtype:
        out.baddbmm_(left, inputs, beta=beta)
    else:
        torch.baddbmm(out, left, inputs, out_dtype=out.dtype, beta=beta, out=out)
