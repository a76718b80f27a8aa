#include "driver/Call.h"

#include "autotune/measure/IsolatedKernel.h"
#include "codegen/host/Program.h"
#include "support/Suggestions.h"

#include <set>

namespace kerf {

Expected<Call> Call::prepare(Library &library, std::vector<Literal> inputs,
                             MLIRContext *context) {
  Call call{&library, std::move(inputs)};
  for (auto [input, wanted] : llvm::zip(call.inputs, library.inputs())) {
    bool fits = input.elementType() == storedTypeOfCode(wanted.dtype, context);
    kerf_tensor tensor{input.data(), size_t(input.byteSize()),
                       fits ? wanted.dtype : dtypeCode(input.elementType()),
                       int32_t(input.shape().size())};
    llvm::copy(input.shape().take_front(KERF_MAX_RANK), tensor.shape);
    call.inputTensors.push_back(tensor);
  }
  call.outputTensors.resize(library.outputs().size());
  KERF_CHECK(library.describeOutputs(call.inputTensors, call.outputTensors));
  for (kerf_tensor &tensor : call.outputTensors) {
    call.outputs.emplace_back(storedTypeOfCode(tensor.dtype, context),
                              hasLateShape(tensor)
                                  ? ArrayRef<int64_t>()
                                  : ArrayRef(tensor.shape, tensor.rank));
    tensor.data = hasLateShape(tensor) ? nullptr : call.outputs.back().data();
  }
  return call;
}

Error Call::run(Library::Probes probes) {
  auto keep = [&](size_t position, const kerf_tensor &tensor) {
    outputs[position] =
        Literal::borrow(outputs[position].elementType(),
                        ArrayRef(tensor.shape, tensor.rank), tensor.data)
            .copy();
  };
  return library->run(inputTensors, outputTensors, keep, probes);
}

Expected<std::vector<Literal>> runOn(Library &library, const Sample &sample,
                                     ArrayRef<Literal> more,
                                     MLIRContext *context) {
  std::vector<Literal> inputs = sample.inputs;
  llvm::append_range(inputs, more);
  kerf_seed(library.model(), 0);
  Call call;
  KERF_CHECK(within(sample.path,
                    Call::prepare(library, inputs, context).moveInto(call)));
  KERF_CHECK(within(sample.path, call.run()));
  return call.outputs;
}

Expected<Call> prepareSampleCall(Library &library,
                                 const std::map<std::string, Literal> &given,
                                 DimensionSizes sizes, MLIRContext *context) {
  std::set<std::string> names, dimensions;
  for (const kerf_tensor_info &input : library.inputs()) {
    names.insert(input.name);
    auto found = given.find(input.name);
    for (int32_t axis = 0; axis < input.rank; ++axis) {
      if (!input.symbols[axis])
        continue;
      dimensions.insert(input.symbols[axis]);
      if (found != given.end() && axis < std::ssize(found->second.shape()))
        sizes.emplace(input.symbols[axis], found->second.shape()[axis]);
    }
  }
  for (const auto &[name, tensor] : given)
    names.insert(name);
  KERF_CHECK(library.checkInputNames(llvm::to_vector(names)));
  for (const auto &[name, size] : sizes)
    KERF_CHECK(checkName("symbolic dimension", name, dimensions));

  std::mt19937 random;
  std::vector<Literal> inputs, madeUpIntegers;
  for (const kerf_tensor_info &input : library.inputs()) {
    if (auto found = given.find(input.name); found != given.end()) {
      inputs.push_back(found->second);
      continue;
    }
    SmallVector<int64_t> shape(ArrayRef(input.typical_shape, input.rank));
    for (auto [axis, extent] : llvm::enumerate(shape))
      if (input.symbols[axis])
        extent = sizes.emplace(input.symbols[axis], extent).first->second;
    KERF_CHECK(checkExtents(join(shape)));
    Type type = storedTypeOfCode(input.dtype, context);
    inputs.push_back(randomLiteral(type, shape, random));
    if (type.isInteger())
      madeUpIntegers.push_back(inputs.back());
  }
  KERF_TRY(Call call, Call::prepare(library, std::move(inputs), context));
  // Where even 1 is too large an index, 0 is not.
  if (!madeUpIntegers.empty() && llvm::errorToBool(call.run()))
    for (const Literal &integers : madeUpIntegers)
      std::memset(integers.data(), 0, integers.byteSize());
  return call;
}

} // namespace kerf
