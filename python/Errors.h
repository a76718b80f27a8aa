// Errors become exceptions at the Python border, and only there.

#pragma once

#include "codegen/Description.h"

#include <stdexcept>

namespace kerf {

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void check(Error error) {
  if (error)
    throw Refusal(toJsonText(llvm::toString(std::move(error))));
}

template <typename T> T take(Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

} // namespace kerf
