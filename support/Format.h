// Formatting with fmt. Patterns are checked as Kerf is compiled.

#pragma once

#include "llvm/Support/raw_ostream.h"

#include <fmt/core.h>
#include <string>

namespace kerf {
namespace detail {

/// `value` as fmt takes it. LLVM's, MLIR's and Kerf's types print themselves.
template <typename T> auto printable(const T &value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    std::string text;
    llvm::raw_string_ostream stream(text);
    stream << value;
    return text;
  }
}

std::string formatArguments(fmt::string_view pattern, fmt::format_args values);

} // namespace detail

template <typename... Args>
using FormatString = fmt::format_string<decltype(detail::printable(
    std::declval<const Args &>()))...>;

template <typename... Args>
std::string formatText(FormatString<Args...> pattern, const Args &...args) {
  return detail::formatArguments(
      pattern, fmt::make_format_args(detail::printable(args)...));
}

/// The elements of `range`, with `separator` between them.
std::string joinText(const auto &range, llvm::StringRef separator = ", ") {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::StringRef before;
  for (const auto &element : range)
    stream << std::exchange(before, separator) << element;
  return text;
}

} // namespace kerf
