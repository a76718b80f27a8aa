#include "codegen/host/MemoryLayout.h"

#include "codegen/emit/Emitter.h"
#include "ir/State.h"
#include "runtime/Program.h"

namespace kerf {

MemoryLayout::MemoryLayout(func::FuncOp model) {
  for (func::FuncOp function : functionsOf(model)) {
    starts[function] = {arenaBytes, slotCount};
    // A branch that is not taken may have sizes that make no sense.
    arenaBytes += function == model ? arenaBytesOf(function)
                                    : max(arenaBytesOf(function), 0);
    waitsForData |= !function.getOps<SizeOp>().empty() ||
                    !function.getOps<DrawOp>().empty();
    for (WritesMemoryOp op : function.getOps<WritesMemoryOp>())
      for (StorageAttr storage : op.getStorageAttr().getAsRange<StorageAttr>())
        if (storage.getKind() == StorageKind::Slot)
          slotCount =
              std::max(slotCount, positionOf(storage, op).constantTerm() + 1);
  }
  waitsForData |= slotCount > 0 || !stateOf(model).empty();
  bool continues = false;
  for (KernelOp kernel : kernelsOf(model)) {
    if (!continues && staysInBand(kernel))
      chains.try_emplace(kernel, Chain::from(kernel));
    continues = staysInBand(kernel);
  }
}

Shape MemoryLayout::bandsOf(const Chain &chain) {
  int64_t band = KernelOp(chain.links.back().kernel).getLinkAttr().getBand();
  Shape offsets{ChainHeaderBytes};
  for (auto [link, reach] :
       llvm::zip(llvm::drop_end(chain.links), chain.reaches()))
    offsets.push_back(offsets.back() +
                      roundUp(min(reach.linesFor(band), link.height) *
                                  link.lineBytes(chain.images),
                              cacheLine));
  return offsets;
}

SymInt MemoryLayout::positionOf(StorageAttr storage, Operation *op) const {
  const Start &start = starts.at(op->getParentOp());
  return storage.getPosition() +
         (storage.getKind() == StorageKind::Slot ? start.slot : start.offset);
}

} // namespace kerf
