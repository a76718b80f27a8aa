// What the C++ fuzzers share.

#pragma once

#include "ir/Dialect.h"

namespace kerf::test {

/// A context never frees a type or an attribute, so it is renewed now and then.
inline MLIRContext *fuzzingContext() {
  static std::optional<MLIRContext> context;
  static unsigned uses = 0;
  if (uses++ % 200 == 0)
    context.emplace(MLIRContext::Threading::DISABLED)
        .loadDialect<KerfDialect>();
  return &*context;
}

inline StringRef asText(const uint8_t *data, size_t size) {
  return {reinterpret_cast<const char *>(data), size};
}

/// Makes a finding of a broken promise.
inline void expect(bool holds, const char *promise) {
  if (!holds)
    llvm::report_fatal_error(promise);
}

} // namespace kerf::test
