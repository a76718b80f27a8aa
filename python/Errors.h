// Errors become exceptions at the Python border, and only there.

#pragma once

#include "support/Support.h"

#include "llvm/Support/JSON.h"

#include <stdexcept>

namespace kerf {

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void check(Error error) {
  if (!error)
    return;
  std::string message = llvm::toString(std::move(error));
  throw Refusal(llvm::json::isUTF8(message) ? message
                                            : llvm::json::fixUTF8(message));
}

template <typename T> T take(Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

} // namespace kerf
