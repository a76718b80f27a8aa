// The one copy of fmt's code, so that Kerf needs no shared library for it.

#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include "support/Format.h"

std::string kerf::detail::formatArguments(fmt::string_view pattern,
                                          fmt::format_args values) {
  return fmt::vformat(pattern, values);
}
