// Random tensors. Each element is a hash of its position and of a `drawKey`, so
// they fuse like any map, and are the same for any number of threads.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// From 0 up to 1, which is left out. They are f64 if `like` is, and else f32.
Tensor randomUniform(Tensor key, ArrayRef<SymInt> shape, Type like);
/// With a mean of 0 and a deviation of 1.
Tensor randomNormal(Tensor key, ArrayRef<SymInt> shape, Type like);
/// True with that `probability`. The key is two int32s. It is a cheaper hash,
/// of 32 bits, as dropout has one for each activation; its pattern repeats
/// after 2^32 elements.
Tensor randomMask(Tensor key, ArrayRef<SymInt> shape, double probability);
/// For each row of `logits`, so many positions in it, drawn by its softmax.
Tensor randomChoices(Tensor key, Tensor logits, const SymInt &count);

} // namespace kerf
