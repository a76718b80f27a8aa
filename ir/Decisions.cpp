#include "ir/Decisions.h"

#include "llvm/ADT/SetVector.h"

namespace kerf {

Decisions &Decisions::of(MLIRContext *context) {
  auto *dialect = context->getLoadedDialect<KerfDialect>();
  auto *own = dialect->getRegisteredInterface<Decisions>();
  return own ? *own : dialect->addInterface<Decisions>();
}

static std::string textOf(ArrayRef<Operation *> site) {
  std::string text;
  for (Operation *op : site) {
    auto map = dyn_cast<MapOp>(op);
    Operation *named =
        map && map.getSoleOperation() ? map.getSoleOperation() : op;
    auto types = llvm::map_to_vector(tensorOperands(op), [](Value operand) {
      return formatText("{}", operand.getType());
    });
    text += formatText("{} {} {} -> {}\n", named->getName().stripDialect(),
                       op->getAttrDictionary(), joinText(types),
                       op->getResult(0).getType());
  }
  return text;
}

size_t decide(StringRef kind, ArrayRef<Operation *> site,
              ArrayRef<std::string> options,
              function_ref<std::string()> describe) {
  Decisions &decisions = Decisions::of(site.front()->getContext());
  if (options.size() < 2 || !decisions.isInUse())
    return 0;
  Question question{kind.str(), describe ? describe() : textOf(site),
                    SmallVector<std::string>(options)};
  std::string key = question.key();
  if (decisions.asked) {
    decisions.asked->try_emplace(key, question);
    for (Operation *op : site)
      op->setLoc(withTag(op->getLoc(), key));
  }
  if (decisions.random)
    decisions.answers.try_emplace(
        key, options[(*decisions.random)() % options.size()]);
  auto answer = decisions.answers.find(key);
  const std::string *found = answer == decisions.answers.end()
                                 ? options.end()
                                 : llvm::find(options, answer->second);
  return found == options.end() ? 0 : found - options.begin();
}

bool decideWhether(StringRef kind, ArrayRef<Operation *> site, bool byDefault) {
  std::string usual = byDefault ? "yes" : "no",
              other = byDefault ? "no" : "yes";
  return byDefault == (decide(kind, site, {usual, other}) == 0);
}

Location withTag(Location location, StringRef tag) {
  MLIRContext *context = location.getContext();
  return FusedLoc::get(context, ArrayRef(location),
                       Attribute(StringAttr::get(context, tag)));
}

SmallVector<StringRef> tagsOf(Location location) {
  llvm::SmallSetVector<StringRef, 4> tags;
  location->walk([&](Location part) {
    if (auto fused = dyn_cast<FusedLoc>(part))
      if (auto tag = dyn_cast_if_present<StringAttr>(fused.getMetadata()))
        tags.insert(tag);
    return WalkResult::advance();
  });
  return SmallVector<StringRef>(tags.getArrayRef());
}

} // namespace kerf
