#include "codegen/host/ChainCall.h"

#include "codegen/host/MemoryLayout.h"
#include "runtime/Program.h"

namespace kerf {

int64_t wordsOfChainCall(const Chain &chain) {
  size_t bytes = sizeof(ChainCall) + chain.reads.size() * sizeof(ChainRead);
  for (const Chain::Link &link : chain.links)
    bytes += sizeof(ChainLink) + tensorsOf(link.kernel).size() * sizeof(void *);
  return int64_t(bytes / sizeof(int64_t));
}

Value emitChainCall(Emitter &e, const Chain &chain, Value room,
                    function_ref<Value(KernelOp)> codeOf,
                    function_ref<Value(KernelOp, Value)> addressOf) {
  int64_t words = 0;
  auto next = [&] { return e.address({room, e.i64, words}); };
  auto append = [&](ArrayRef<Value> values) {
    for (Value value : values)
      e.store(value, {room, value.getType(), words++});
  };
  auto appendIntegers = [&](ArrayRef<SymInt> values) {
    for (const SymInt &value : values)
      append(e.integer(value));
  };

  // The runtime fills in the addresses of bands.
  Axes firstBuffers;
  for (const Chain::Link &link : chain.links) {
    firstBuffers.push_back(words);
    for (Value tensor : tensorsOf(link.kernel)) {
      auto writer = tensor.getDefiningOp<KernelOp>();
      append(writer && staysInBand(writer)
                 ? e.create<LLVM::ZeroOp>(e.pointerType)
                 : addressOf(link.kernel, tensor));
    }
  }
  int64_t bufferCount = words;

  Value links = next();
  Shape bands = MemoryLayout::bandsOf(chain);
  for (auto [link, first, band] : llvm::zip(chain.links, firstBuffers, bands)) {
    KernelOp kernel = link.kernel;
    append(codeOf(kernel));
    appendIntegers({first, first + std::ssize(kernel.getInputs()), link.height,
                    link.granule, link.lineBytes(chain.images), band});
  }

  Value reads = next();
  for (const Chain::Read &read : chain.reads)
    appendIntegers(join(read.writer, read.reader,
                        firstBuffers[read.reader] + read.input, read.stride,
                        read.before, read.span));

  Value call = next();
  KernelOp last = chain.links.back().kernel;
  appendIntegers({chain.images, last.getLinkAttr().getBand(), bands.back(),
                  std::ssize(chain.links), std::ssize(chain.reads),
                  bufferCount});
  append({links, reads, room});
  return call;
}

} // namespace kerf
