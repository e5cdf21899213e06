"""Helpers for the update kernels."""

from collections.abc import Iterator

from torch import Tensor

from tritium_engine.kernels.shapes import AdamState, UpdateControl

# Updates work on this many elements at a time, so that their many passes stay in cache.
TILE = 1 << 16


def tiles(*views: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Splits views of [layers, rows, ...] into matching tiles of rows, sized by the first view's width."""
    count = max(1, TILE // views[0].shape[2])
    for layer in zip(*views, strict=True):
        yield from zip(*(view.split(count) for view in layer), strict=True)


def adamw(state: AdamState, gradient: Tensor, control: UpdateControl) -> None:
    """One AdamW step in place, in the native engine's order of operations. All tensors have one shape."""
    lr, beta1, beta2, eps, correction1, correction2, decay_factor = control.scalars
    gradient = gradient * control.clip
    state.m.mul_(beta1).add_((1 - beta1) * gradient)
    state.v.mul_(beta2).add_((1 - beta2) * gradient * gradient)
    direction = (state.m / correction1).div_((state.v / correction2).sqrt_().add_(eps))
    state.masters.mul_(decay_factor).sub_(direction.mul_(lr))


def flag_non_finite(values: Tensor, control: UpdateControl) -> None:
    """Sets `control.non_finite` if any value is not finite."""
    if not values.abs().amax().isfinite():
        control.non_finite.fill_(1)
