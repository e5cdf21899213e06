from collections.abc import Iterator

from torch import Tensor

from tritium_engine.kernels.shapes import AdamState, Control

# Elements at a time, so that the many passes over them stay in cache.
TILE = 1 << 16


def tiles(*views: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Cuts views of [layer, row, ...] alike. The first sets the width."""
    count = max(1, TILE // views[0].shape[2])
    for layer in zip(*views, strict=True):
        yield from zip(*(view.split(count) for view in layer), strict=True)


def adamw(state: AdamState, gradient: Tensor, control: Control) -> None:
    """The native engine's operations, in its order."""
    lr, beta1, beta2, eps, correction1, correction2, keep = control.scalars
    gradient = gradient * control.clip
    state.m.mul_(beta1).add_((1 - beta1) * gradient)
    state.v.mul_(beta2).add_((1 - beta2) * gradient * gradient)
    direction = (state.m / correction1).div_((state.v / correction2).sqrt_().add_(eps))
    state.masters.mul_(keep).sub_(direction.mul_(lr))


def watch(values: Tensor, control: Control) -> None:
    if not values.abs().amax().isfinite():
        control.broken.fill_(1)
