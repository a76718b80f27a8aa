// Tensors in files: NumPy's `.npy`, and ONNX's `.pb`.

#pragma once

#include "ir/Literal.h"

namespace kerf {

Expected<Literal> readTensor(StringRef path, MLIRContext *context);

/// Reads any version, order and byte order of the `.npy` format.
Expected<Literal> parseNpy(StringRef bytes, MLIRContext *context);
void printNpy(const Literal &tensor, llvm::raw_ostream &out);

} // namespace kerf
