// Reading and writing files, with errors that name them.

#pragma once

#include "support/Support.h"

#include "llvm/Support/MemoryBuffer.h"

namespace kerf {

/// Maps a file into memory.
Expected<std::unique_ptr<llvm::MemoryBuffer>> mapFile(StringRef path);

/// A file that appears at its destination whole, or not at all. It is written
/// beside the destination, and removed unless it is committed.
class PendingFile {
public:
  static Expected<PendingFile> create(StringRef destination);
  /// A file for the compiler's own use, which is never committed.
  static Expected<PendingFile> temporary(StringRef suffix);

  PendingFile(PendingFile &&other) noexcept
      : destination(std::move(other.destination)),
        draft(std::exchange(other.draft, "")) {}
  ~PendingFile();

  /// Where the contents are until they are committed.
  const std::string &path() const { return draft; }
  Error write(function_ref<Error(llvm::raw_ostream &)> contents);
  Error write(StringRef contents);
  Error commit();

private:
  PendingFile(StringRef destination, StringRef draft);

  std::string destination, draft;
};

/// Replaces the file at `path`, whole or not at all.
Error writeFile(StringRef path, StringRef contents);

} // namespace kerf
