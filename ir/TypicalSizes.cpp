#include "ir/TypicalSizes.h"

#include "mlir/IR/AttrTypeSubElements.h"

namespace kerf {

SymInt withDimensions(const SymInt &value, ArrayRef<SymInt> dimensions) {
  return value.substitute([&](const Atom &symbol) -> std::optional<SymInt> {
    for (const SymInt &dimension : dimensions)
      if (symbol.kind == Atom::Kind::Dimension &&
          symbol.name == dimension.asAtom()->name)
        return dimension;
    return std::nullopt;
  });
}

OwningOpRef<ModuleOp> withDimensions(ModuleOp module,
                                     ArrayRef<SymInt> dimensions) {
  return withSizes(module, [&](const SymInt &value) {
    return withDimensions(value, dimensions);
  });
}

OwningOpRef<ModuleOp> withSizes(ModuleOp module,
                                function_ref<SymInt(const SymInt &)> replace) {
  auto replaced = [&](ArrayRef<SymInt> values) {
    return llvm::map_to_vector<4>(values, replace);
  };
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](TensorType type) {
    return std::pair<Type, WalkResult>(
        type.withShape(replaced(type.getShape())), WalkResult::skip());
  });
  replacer.addReplacement([&](SymIntsAttr sizes) {
    return std::pair<Attribute, WalkResult>(
        SymIntsAttr::get(module.getContext(), replaced(sizes.getValues())),
        WalkResult::skip());
  });
  OwningOpRef<ModuleOp> copy = module.clone();
  replacer.recursivelyReplaceElementsIn(*copy, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  return copy;
}

} // namespace kerf
