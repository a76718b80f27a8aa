// A `kerf_session` of a loaded library. It runs as the library does, less the
// inputs and the outputs of the state.

#pragma once

#include "driver/Library.h"

namespace kerf {

/// For one thread at a time. The library must outlive it.
class Session {
public:
  static Expected<std::unique_ptr<Session>> open(const Library &library);
  Expected<std::unique_ptr<Session>> copy();
  ~Session() { kerf_session_close(handle); }

  ArrayRef<kerf_tensor_info> inputs() const { return inputInfos; }
  ArrayRef<kerf_tensor_info> outputs() const { return outputInfos; }
  Error checkInputNames(ArrayRef<std::string> names) const;
  Error describeOutputs(ArrayRef<kerf_tensor> inputs,
                        MutableArrayRef<kerf_tensor> outputs) const;
  Error run(ArrayRef<kerf_tensor> inputs, MutableArrayRef<kerf_tensor> outputs,
            Library::Keeper keep);

  void reset() { kerf_session_reset(handle); }
  int64_t length() const { return kerf_session_length(handle); }
  Error truncate(int64_t length);
  Error get(size_t part, kerf_tensor &tensor);
  Error set(size_t part, const kerf_tensor &tensor);

private:
  Session() = default;

  kerf_session *handle = nullptr;
  std::vector<kerf_tensor_info> inputInfos, outputInfos;
  std::vector<StringRef> stateNames;
};

} // namespace kerf
