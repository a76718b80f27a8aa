// The generators for NVIDIA GPUs.

#pragma once

#include "codegen/cuda/BlockEmitter.h"

namespace kerf::cuda {

/// Matmuls and convs on sm_90a, with its copy engine and its tensor cores.
const Generator &warpgroups();
/// Matmuls and convs, a tile a block, through a pipeline in shared memory.
const Generator &tiled();
/// Attention with an online softmax, so with no scores in global memory.
const Generator &attention();
/// Reductions, softmax, norms and matrix-vector products, with a team of
/// threads for each slice.
const Generator &teams();
/// Any kernel, with a thread for each element or vector of elements.
const Generator &threads();

Schedule scalarThreads();

/// Whether a product has too few rows or columns to fill a tile.
bool isMatrixVector(Operation *anchor);
/// About as many threads as it takes to hide the latency of memory.
inline int64_t busyThreads(const Gpu &gpu) { return 256 * gpu.multiprocessors; }

} // namespace kerf::cuda
