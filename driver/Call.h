// Calls a library on the compiler's own tensors.

#pragma once

#include "driver/Library.h"
#include "driver/Samples.h"
#include "ir/evaluate/Evaluator.h"

namespace kerf {

/// A library's inputs and outputs, ready for any number of runs.
struct Call {
  static Expected<Call> prepare(Library &library, std::vector<Literal> inputs,
                                MLIRContext *context);
  Error run(Library::Probes probes = {});

  Library *library;
  std::vector<Literal> inputs, outputs;
  std::vector<kerf_tensor> inputTensors, outputTensors;
};

/// The outputs for `sample` and any `more` inputs, with the same random numbers
/// each time.
Expected<std::vector<Literal>> runOn(Library &library, const Sample &sample,
                                     ArrayRef<Literal> more,
                                     MLIRContext *context);

/// Prepares a call on `given`, with random elements for the inputs that it
/// lacks. A dimension that neither `sizes` nor a given input fixes has its
/// typical size.
Expected<Call> prepareSampleCall(Library &library,
                                 const std::map<std::string, Literal> &given,
                                 DimensionSizes sizes, MLIRContext *context);

} // namespace kerf
