// The generators for CPUs.

#pragma once

#include "codegen/schedule/Generator.h"

namespace kerf::cpu {

/// Pools and narrow convs, with vectors along the lines of the image.
const Generator &planar();
/// Matmuls by a matrix of 2, 4 or 8 bits.
const Generator &packed();
/// Products of a few rows or columns.
const Generator &thin();
/// Dense 2-d convs, with fewer multiplications.
const Generator &winograd();
/// Depthwise convs, and those of small groups.
const Generator &stencil();
/// Matmuls and convs, a register tile at a time.
const Generator &tiled();
/// Attention for a few queries.
const Generator &decoding();
/// Attention, with only a few rows of scores in memory.
const Generator &attention();
/// The gradients of an attention, likewise.
const Generator &attentionGradient();
/// The gradient of a depthwise conv's filter, and of any other's.
const Generator &depthwiseGradient();
const Generator &filterGradient();
/// Scatters of whole rows.
const Generator &scatterRows();
/// Reductions, softmax and norms along the last axis.
const Generator &rows();
/// Sorts, and the first few of a sort.
const Generator &sorting();
/// Kernels with no anchor that read along one axis and write along another.
const Generator &interleave();
const Generator &transpose();
/// Any kernel, an element or a vector of elements at a time.
const Generator &loops();

Schedule scalarLoops();

} // namespace kerf::cpu
