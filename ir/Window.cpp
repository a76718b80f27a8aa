#include "ir/Window.h"

namespace kerf {

bool Window::isPadded() const {
  return llvm::any_of(join(before, after),
                      [](const SymInt &padding) { return padding != 0; });
}

Shape Window::outputShape(ArrayRef<SymInt> input) const {
  Shape output;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    SymInt slack = input[axis] + before[axis] + after[axis] - span(axis);
    output.push_back(floorDiv(slack, strides[axis]) + 1);
  }
  return output;
}

Index Window::inputIndex(ArrayRef<SymInt> output, ArrayRef<SymInt> tap) const {
  Index input;
  for (int64_t axis = 0; axis < rank(); ++axis)
    input.push_back(output[axis] * strides[axis] + tap[axis] * dilations[axis] -
                    before[axis]);
  return input;
}

} // namespace kerf
