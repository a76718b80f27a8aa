// The generators for CPUs.

#pragma once

#include "codegen/schedule/Generator.h"

namespace kerf::cpu {

/// 3x3 convs, with fewer multiplications.
const Generator &winograd();
/// Depthwise convs, and those of small groups.
const Generator &stencil();
/// Matmuls and convs, a register tile at a time.
const Generator &tiled();
/// Attention, with only a few rows of scores in memory.
const Generator &attention();
/// Reductions, softmax and norms along the last axis.
const Generator &rows();
/// Kernels with no anchor that read along one axis and write along another.
const Generator &transpose();
/// Any kernel, an element or a vector of elements at a time.
const Generator &loops();

Schedule scalarLoops();

} // namespace kerf::cpu
