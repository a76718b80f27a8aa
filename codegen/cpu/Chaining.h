// Decides which kernels run as chains (ir/Chain.h), and in what bands.

#pragma once

#include "codegen/schedule/Generator.h"

namespace kerf::cpu {

/// `versions` are one scheduled and prepared model at each of its typical
/// sizes. They get the same chains, which suit the first. With `random`, any
/// kernels that can be chained may be, which is for tests.
void chainKernels(ArrayRef<func::FuncOp> versions, const Target &target,
                  std::mt19937 *random);

} // namespace kerf::cpu
