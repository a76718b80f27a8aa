// Where the inputs of a model's kernels come from, for people to read.

#pragma once

#include "ir/Constants.h"
#include "ir/Flow.h"

#include <set>

namespace kerf {

class Lineage {
public:
  explicit Lineage(func::FuncOp model);

  /// Positions among `kernelsOf` the model, and among its inputs. They lead
  /// into and out of loops and branches, but not from one step to the next.
  struct Sources {
    std::set<int64_t> kernels, inputs;
  };
  Sources sourcesOf(ValueRange values);

  /// Whether the result is an image with its channels last.
  bool isChannelsLast(KernelOp kernel) const { return images.contains(kernel); }

private:
  void findImages(ArrayRef<KernelOp> kernels);

  func::FuncOp model;
  WeightAnalysis weights;
  DenseMap<Operation *, int64_t> positions;
  /// The values that an argument or a result of a call stands for.
  DenseMap<Value, SmallVector<Value, 2>> aliases;
  DenseSet<Operation *> images;
};

} // namespace kerf
