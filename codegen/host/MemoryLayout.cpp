#include "codegen/host/MemoryLayout.h"

namespace kerf {

MemoryLayout::MemoryLayout(func::FuncOp model) {
  for (func::FuncOp function : functionsOf(model)) {
    starts[function] = {arenaBytes, slotCount};
    // A branch that is not taken may have sizes that make no sense.
    arenaBytes += function == model ? arenaBytesOf(function)
                                    : max(arenaBytesOf(function), 0);
    waitsForData |= !function.getOps<SizeOp>().empty();
    for (WritesMemoryOp op : function.getOps<WritesMemoryOp>())
      for (StorageAttr storage : op.getStorageAttr().getAsRange<StorageAttr>())
        if (storage.getKind() == StorageKind::Slot)
          slotCount =
              std::max(slotCount, positionOf(storage, op).constantTerm() + 1);
  }
  waitsForData |= slotCount > 0;
}

SymInt MemoryLayout::positionOf(StorageAttr storage, Operation *op) const {
  const Start &start = starts.at(op->getParentOp());
  return storage.getPosition() +
         (storage.getKind() == StorageKind::Slot ? start.slot : start.offset);
}

} // namespace kerf
