// The generators for NVIDIA GPUs.

#pragma once

#include "codegen/cuda/BlockEmitter.h"

namespace kerf::cuda {

/// A conv of a few channels together with the pool that follows it.
const Generator &stem();
/// Products of a few rows by a weight of 2, 4 or 8 bits.
const Generator &unpacking();
/// Matmuls and convs on sm_90a, with its copy engine and its tensor cores.
const Generator &warpgroups();
/// Matmuls and convs, a tile a block, through a pipeline in shared memory.
const Generator &tiled();
/// Attention of a few queries, split over the keys.
const Generator &decoding();
/// Attention on sm_90a, with its copy engine and its tensor cores.
const Generator &groupAttention();
/// Attention with an online softmax, so with no scores in global memory.
const Generator &attention();
/// Reductions, softmax, norms and matrix-vector products, with a team of
/// threads for each slice.
const Generator &teams();
/// These four share each slice of their anchor among many threads and blocks.
const Generator &scanning();
const Generator &sorting();
const Generator &scattering();
const Generator &suppressing();
/// Elementwise kernels that move the last axis, through shared memory.
const Generator &transposing();
/// Any kernel, with a thread for each element or vector of elements.
const Generator &threads();

Schedule scalarThreads();
/// For the sizes that a faster generator of attention leaves to its general
/// form.
void emitAnyAttention(BlockEmitter &e, const Target &target);

/// Whether a product has too few rows or columns to fill a tile.
bool isMatrixVector(Operation *anchor);
/// Whether one thread may as well work through a slice of that `length`.
inline bool isShortForAThread(const SymInt &length) {
  return length.typical() <= 16 && length.isConstant();
}

} // namespace kerf::cuda
