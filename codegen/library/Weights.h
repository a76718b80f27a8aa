// Puts the weights into a library. The linker would hold them in memory twice,
// so it links one byte in their place, and they are appended afterwards.

#pragma once

#include "codegen/host/Program.h"

namespace kerf {

class WeightWriter {
public:
  WeightWriter(const WeightBlock &block, const Target &target);

  static constexpr StringLiteral section = ".weights";

  /// An object that defines `WeightBlock::symbol`.
  std::string placeholder() const;
  /// `linked` is a shared library whose last segment is the placeholder.
  Error writeShared(std::string linked, llvm::raw_ostream &out,
                    const Progress &progress) const;
  /// `archive` has one member, of `objectBytes`, which holds the placeholder.
  Error writeArchive(std::string archive, size_t objectBytes,
                     llvm::raw_ostream &out, const Progress &progress) const;

private:
  uint64_t size() const { return std::max<int64_t>(block.bytes, 1); }
  /// Computes one weight at a time.
  Error append(uint64_t start, llvm::raw_ostream &out,
               const Progress &progress) const;

  const WeightBlock &block;
  uint16_t machine;
  uint64_t alignment;
};

} // namespace kerf
