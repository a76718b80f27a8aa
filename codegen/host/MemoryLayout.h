// The arenas and the slots of all a planned model's functions, one after
// another, and the bands of its chains.

#pragma once

#include "ir/Chain.h"

namespace kerf {

class MemoryLayout {
public:
  explicit MemoryLayout(func::FuncOp model);

  /// The offset in the whole arena, or the number among all slots, of some
  /// `storage` that `op` has.
  SymInt positionOf(StorageAttr storage, Operation *op) const;

  /// Where each link's lines are in a chain's part of a thread's scratch, and
  /// then the size of that part.
  static Shape bandsOf(const Chain &chain);

  SymInt arenaBytes;
  /// By their first kernels.
  llvm::MapVector<Operation *, Chain> chains;
  int64_t slotCount = 0;
  /// Whether the host must see results, or allocate, in the middle of a run.
  bool waitsForData = false;

private:
  struct Start {
    SymInt offset;
    int64_t slot;
  };
  DenseMap<Operation *, Start> starts; // Of each function.
};

} // namespace kerf
