"""How fake tensors lie in memory. Nothing here adds a guard on their sizes."""

import math
from typing import Any

# For a size that depends on data: large enough to leave no extent at 1 that need not be.
_ANY_SIZE = 1024


def _examples_of(tensor: Any) -> tuple[list[int], list[int]]:
    """The sizes and the strides, of one and the same example."""
    both = [*tensor.shape, *tensor.stride()]
    symbolic = [size.node for size in both if not isinstance(size, int)]
    if all(node.hint is not None for node in symbolic):
        numbers = [size if isinstance(size, int) else int(size.node.hint) for size in both]
    else:
        values = {symbol: _ANY_SIZE for node in symbolic for symbol in node.expr.free_symbols}
        numbers = [
            size if isinstance(size, int) else int(size.node.expr.subs(values)) for size in both
        ]
    return numbers[: tensor.dim()], numbers[tensor.dim() :]


def hinted_size(tensor: Any, axis: int | None = None) -> int:
    """Of one axis, or of all, in an example."""
    sizes = _examples_of(tensor)[0]
    return math.prod(sizes) if axis is None else sizes[axis]


def memory_order(tensor: Any) -> list[int] | None:
    """The axes from the outermost to the innermost. None if elements overlap, or leave gaps."""
    sizes, strides = _examples_of(tensor)

    def is_dense(order: list[int]) -> bool:
        step = 1
        for axis in reversed(order):
            if sizes[axis] != 1 and strides[axis] != step:
                return 0 in sizes
            step *= sizes[axis]
        return True

    plain = list(range(tensor.dim()))
    by_stride = sorted(plain, key=lambda axis: (-strides[axis], sizes[axis] == 1))
    return next(filter(is_dense, (plain, by_stride)), None)
