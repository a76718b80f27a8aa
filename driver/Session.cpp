#include "driver/Session.h"

namespace kerf {

Expected<std::unique_ptr<Session>> Session::open(const Library &library) {
  std::unique_ptr<Session> session(new Session());
  kerf_error error;
  KERF_CHECK(toError(
      kerf_session_open(library.model(), &session->handle, &error), error));
  std::vector<bool> isStateIn(library.inputs().size()),
      isStateOut(library.outputs().size());
  for (size_t i = 0; i < kerf_state_count(library.model()); ++i) {
    const kerf_part_info &part = *kerf_state_info(library.model(), i);
    isStateIn[part.input] = isStateOut[part.output] = true;
    session->stateNames.emplace_back(library.inputs()[part.input].name);
  }
  for (auto [position, input] : llvm::enumerate(library.inputs()))
    if (!isStateIn[position])
      session->inputInfos.push_back(input);
  for (auto [position, output] : llvm::enumerate(library.outputs()))
    if (!isStateOut[position])
      session->outputInfos.push_back(output);
  return session;
}

Expected<std::unique_ptr<Session>> Session::copy() {
  std::unique_ptr<Session> twin(new Session());
  kerf_error error;
  KERF_CHECK(toError(kerf_session_copy(handle, &twin->handle, &error), error));
  twin->inputInfos = inputInfos;
  twin->outputInfos = outputInfos;
  twin->stateNames = stateNames;
  return twin;
}

Error Session::checkInputNames(ArrayRef<std::string> names) const {
  for (StringRef name : names)
    if (llvm::is_contained(stateNames, name))
      return makeError("input '{}' is state, which the session holds", name);
  return checkNamesOf(inputs(), names);
}

Error Session::describeOutputs(ArrayRef<kerf_tensor> inputs,
                               MutableArrayRef<kerf_tensor> outputs) const {
  kerf_error error;
  return toError(kerf_session_output_shapes(handle, inputs.data(),
                                            inputs.size(), outputs.data(),
                                            outputs.size(), &error),
                 error);
}

Error Session::run(ArrayRef<kerf_tensor> inputs,
                   MutableArrayRef<kerf_tensor> outputs, Library::Keeper keep) {
  SmallVector<size_t> late;
  for (auto [position, output] : llvm::enumerate(outputs))
    if (!output.data)
      late.push_back(position);
  kerf_error error;
  KERF_CHECK(toError(kerf_session_run(handle, inputs.data(), inputs.size(),
                                      outputs.data(), outputs.size(), &error),
                     error));
  for (size_t position : late)
    keep(position, outputs[position]);
  return Error::success();
}

Error Session::truncate(int64_t length) {
  kerf_error error;
  return toError(kerf_session_truncate(handle, length, &error), error);
}

Error Session::get(size_t part, kerf_tensor &tensor) {
  kerf_error error;
  return toError(kerf_session_get(handle, part, &tensor, &error), error);
}

Error Session::set(size_t part, const kerf_tensor &tensor) {
  kerf_error error;
  return toError(kerf_session_set(handle, part, &tensor, &error), error);
}

} // namespace kerf
