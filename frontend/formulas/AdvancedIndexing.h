// NumPy's advanced indexing, which PyTorch shares: `x[:, rows, columns]`.

#pragma once

#include "frontend/formulas/Scatter.h"

namespace kerf {

/// There is an index for each leading axis of `x`, or null for all of that
/// axis. One of bool is a mask over as many axes as it has.
Tensor indexWith(Tensor x, ArrayRef<Tensor> indices);
/// `values` broadcast to what `indexWith` would give.
Tensor putAt(Tensor x, ArrayRef<Tensor> indices, Tensor values, Update how);

} // namespace kerf
