"""Kernels for Triton to compile. Its PTX has run on many GPUs, so an interpreter that gets these
right does not merely share Kerf's reading of the instructions."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def boxed_product(a, b, c, depth, tile: tl.constexpr, step: tl.constexpr, flips: tl.constexpr):
    """The copy engine reads both operands, and writes the result."""
    row, column = tl.program_id(0) // 2 * tile, tl.program_id(0) % 2 * tile
    sums = tl.zeros((tile, tile), tl.float32)
    for k in range(0, depth, step):
        rhs = b.load([column, k]).T if flips else b.load([k, column])
        sums = tl.dot(a.load([row, k]), rhs, sums)
    c.store([row, column], sums.to(tl.float16))


@triton.jit
def plain_product(a, b, c, depth, tile: tl.constexpr, step: tl.constexpr):
    """Threads copy the operands, of which both have their depth last."""
    rows, columns = tl.program_id(0) * tile + tl.arange(0, tile), tl.arange(0, tile)
    sums = tl.zeros((tile, tile), c.dtype.element_ty)
    for first in range(0, depth, step):
        k = first + tl.arange(0, step)
        lhs = tl.load(a + rows[:, None] * depth + k[None, :])
        rhs = tl.load(b + columns[None, :] * depth + k[:, None])
        sums = tl.dot(lhs, rhs, sums, out_dtype=c.dtype.element_ty)
    tl.store(c + rows[:, None] * tile + columns[None, :], sums)


@triton.jit
def attention(q, k, v, out, keys, tile: tl.constexpr):
    """Its second product has the left-hand side in registers."""
    row = tl.program_id(0) * tile
    queries = q.load([row, 0])
    largest = tl.full((tile,), float("-inf"), tl.float32)
    total, mixed = tl.zeros((tile,), tl.float32), tl.zeros((tile, tile), tl.float32)
    for first in range(0, keys, tile):
        scores = tl.dot(queries, k.load([first, 0]).T)
        highest = tl.maximum(largest, tl.max(scores, 1))
        weights, scale = tl.exp2(scores - highest[:, None]), tl.exp2(largest - highest)
        total = total * scale + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(tl.float16), v.load([first, 0]), mixed * scale[:, None])
        largest = highest
    out.store([row, 0], (mixed / total[:, None]).to(tl.float16))


def compile_kernel(kernel, types, constants, architecture, **options):
    """`types` are those of the other arguments, each of which is a multiple of 16."""
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    aligned = {
        (number,): [["tt.divisibility", 16]]
        for number, name in enumerate(types)
        if not name.startswith("tensordesc")
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    return triton.compile(
        source, GPUTarget("cuda", architecture, 32), options | {"enable_fp_fusion": True}
    )
