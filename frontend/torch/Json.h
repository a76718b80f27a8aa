// JSON from a file that may come from anyone.

#pragma once

#include "support/Support.h"

#include "llvm/Support/JSON.h"

namespace kerf::torch {

namespace json = llvm::json;

/// As `json::parse`, which would recurse as deep as a hostile text is long.
inline Expected<json::Value> parseJson(StringRef text) {
  // A subgraph takes some seven levels, and so does a container of a module's.
  constexpr int maxDepth = 300;
  int depth = 0;
  bool isInString = false;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == '"')
      isInString = !isInString;
    else if (isInString && c == '\\')
      ++i; // What it escapes.
    else if (!isInString && (c == '[' || c == '{'))
      ++depth;
    else if (!isInString && (c == ']' || c == '}'))
      --depth;
    if (depth > maxDepth)
      return makeError("its JSON nests more than {} deep", maxDepth);
  }
  return json::parse(text);
}

} // namespace kerf::torch
