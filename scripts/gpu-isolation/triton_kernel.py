# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""A kernel for stages.py, in a module of its own since only machines with a GPU have Triton."""

import triton
import triton.language as tl


@triton.jit
def double(values, count: tl.constexpr) -> None:  # noqa: ANN001
    places = values + tl.arange(0, count)
    tl.store(places, 2 * tl.load(places))
