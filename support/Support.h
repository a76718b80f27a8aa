// The vocabulary that all of the compiler shares: MLIR's names, and errors.

#pragma once

#include "support/Format.h"

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <string>

namespace kerf {

using namespace mlir;
using llvm::Error;
using llvm::Expected;

/// An error for the user to read. It names what was found and what was wanted.
template <typename... Args>
Error makeError(FormatString<Args...> pattern, const Args &...args) {
  return llvm::createStringError(kerf::formatText(pattern, args...));
}

/// Puts `place`, a file or a node, in front of the message, if there is one.
inline Error within(StringRef place, Error error) {
  if (!error)
    return Error::success();
  return makeError("{}: {}", place, llvm::toString(std::move(error)));
}

} // namespace kerf

#define KERF_CONCAT_IMPL(a, b) a##b
#define KERF_CONCAT(a, b) KERF_CONCAT_IMPL(a, b)

/// Returns the `Error` of `expression` from the enclosing function, if any.
#define KERF_CHECK(...)                                                        \
  do {                                                                         \
    if (::llvm::Error kerfError = (__VA_ARGS__))                               \
      return kerfError;                                                        \
  } while (false)

/// Initialises `target` from an `Expected`, or returns its error.
#define KERF_TRY(target, ...)                                                  \
  auto KERF_CONCAT(expected, __LINE__) = (__VA_ARGS__);                        \
  if (!KERF_CONCAT(expected, __LINE__))                                        \
    return KERF_CONCAT(expected, __LINE__).takeError();                        \
  target = std::move(*KERF_CONCAT(expected, __LINE__))
