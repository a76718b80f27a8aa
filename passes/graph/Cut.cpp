#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_CUTPASS
#include "passes/Passes.h.inc"

namespace {

/// Appends an argument for each mark, and erases that. Gives their attributes.
SmallVector<DictionaryAttr> makeArguments(func::FuncOp model,
                                          ArrayRef<CutOp> marks) {
  SmallVector<DictionaryAttr> all;
  for (CutOp mark : marks) {
    NamedAttrList attributes;
    attributes.set(nameAttribute, mark.getNameAttr());
    if (mark.getChannelsLast())
      attributes.set(channelsLastAttribute, mark.getChannelsLastAttr());
    all.push_back(attributes.getDictionary(model.getContext()));
    mark.replaceAllUsesWith(
        model.front().addArgument(mark.getType(), mark.getLoc()));
    mark.erase();
  }
  return all;
}

void eraseUncalledFunctions(ModuleOp module) {
  llvm::SmallPtrSet<Operation *, 8> called;
  SmallVector<func::FuncOp> pending{modelIn(module)};
  while (!pending.empty()) {
    func::FuncOp function = pending.pop_back_val();
    if (!called.insert(function).second)
      continue;
    for (Operation &op : function.front())
      op.getAttrDictionary().walk([&](FlatSymbolRefAttr name) {
        pending.push_back(functionNamed(&op, name.getValue()));
      });
  }
  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!called.contains(function))
      function.erase();
}

struct CutPass : impl::CutPassBase<CutPass> {
  void runOnOperation() override {
    func::FuncOp model = modelIn(getOperation());
    SmallVector<CutOp> marks = snapshot<CutOp>(model);
    if (marks.empty())
      return;
    Block &body = model.front();
    Operation *firstAfter = marks.back()->getNextNode();
    unsigned formerInputs = model.getNumArguments();
    SmallVector<DictionaryAttr> attributes = makeArguments(model, marks);

    // Requirements have no uses, so those before the cut all go.
    for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
             std::next(firstAfter->getReverseIterator()), body.rend())))
      if (op.use_empty())
        op.erase();
    if (!llvm::all_of(body.getArguments().take_front(formerInputs),
                      std::mem_fn(&Value::use_empty))) {
      model.emitError("the results need an input that is not marked");
      return signalPassFailure();
    }
    body.eraseArguments(0, formerInputs);
    model.setType(FunctionType::get(&getContext(), body.getArgumentTypes(),
                                    model.getResultTypes()));
    model.setAllArgAttrs(attributes);
    eraseUncalledFunctions(getOperation());
  }
};

} // namespace
} // namespace kerf
