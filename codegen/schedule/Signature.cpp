#include "codegen/schedule/Signature.h"

#include "ir/Constants.h"
#include "ir/Model.h"

#include "mlir/IR/AsmState.h"

namespace kerf {

std::string signatureOf(KernelOp kernel, const Target &target) {
  AsmState state(kernel, OpPrintingFlags().useLocalScope().assumeVerified());
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::interleaveComma(kernel.getInputs().getTypes(), stream);
  for (Operation &op : *kernel.getBody()) {
    if (auto part = dyn_cast<PartOp>(op); part && !target.gpu) {
      part.getSource().printAsOperand(stream << "\nwindow ", state);
      stream << " axis " << part.getAxis() << " of " << part.getType();
    } else {
      op.print(stream << '\n', state);
    }
  }
  if (kernel.getTies())
    stream << "\nties " << joinText(*kernel.getTies());
  return text;
}

SmallVector<bool> constantInputsOf(KernelOp kernel) {
  WeightAnalysis weights;
  return llvm::map_to_vector(kernel.getInputs(), [&](Value input) {
    return weights.isConstant(input);
  });
}

DistinctKernels::DistinctKernels(func::FuncOp model, const Target &target) {
  llvm::StringMap<size_t> seen;
  for (KernelOp kernel : kernelsOf(model)) {
    std::string key =
        kernel.getSchedule().value_or("").str() + signatureOf(kernel, target);
    for (Operation &op : *kernel.getBody())
      if (hasTrait<ChecksIndices>(&op)) // Its errors name its node.
        key += sourceNodeOf(&op);
    if (LinkAttr link = kernel.getLinkAttr())
      key += formatText("\nlink {} {} {}", link.getImages(), link.getHeight(),
                        link.getBand() == 0);
    if (target.gpu)
      key += joinText(constantInputsOf(kernel));
    auto [entry, isNew] = seen.try_emplace(key, kernels.size());
    if (isNew)
      kernels.push_back(kernel);
    numbers.push_back(entry->second);
  }
}

} // namespace kerf
