// Registers the dialect, with the code that is generated from its ODS.

#include "ir/Dialect.h"
#include "ir/Folding.h"
#include "ir/Syntax.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

// Generated storage would keep the lists in the context's arena, which runs no
// destructors, so their formulas would leak.
namespace kerf::detail {

struct TensorTypeStorage : TypeStorage {
  using KeyTy = std::pair<Type, ArrayRef<SymInt>>;
  explicit TensorTypeStorage(const KeyTy &key)
      : elementType(key.first), shape(key.second) {}
  bool operator==(const KeyTy &key) const {
    return key == KeyTy(elementType, shape);
  }
  static llvm::hash_code hashKey(const KeyTy &key) {
    return llvm::hash_combine(key.first, key.second);
  }
  static auto *construct(TypeStorageAllocator &arena, const KeyTy &key) {
    return new (arena.allocate<TensorTypeStorage>()) TensorTypeStorage(key);
  }

  Type elementType;
  Shape shape;
};

struct SymIntsAttrStorage : AttributeStorage {
  using KeyTy = ArrayRef<SymInt>;
  explicit SymIntsAttrStorage(KeyTy key) : values(key) {}
  bool operator==(KeyTy key) const { return key == KeyTy(values); }
  static llvm::hash_code hashKey(KeyTy key) { return llvm::hash_value(key); }
  static auto *construct(AttributeStorageAllocator &arena, KeyTy key) {
    return new (arena.allocate<SymIntsAttrStorage>()) SymIntsAttrStorage(key);
  }

  Shape values;
};

} // namespace kerf::detail

#include "ir/Dialect.cpp.inc"
#include "ir/Enums.cpp.inc"
#include "ir/Interfaces.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/Types.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "ir/Ops.cpp.inc"

namespace kerf {

void KerfDialect::initialize() {
  addTypes<TensorType, SizeType>();
  addAttributes<SymIntsAttr, StorageAttr, LinkAttr, PackingAttr>();
  addOperations<
#define GET_OP_LIST
#include "ir/Ops.cpp.inc"
      >();
  foldingPatterns = makeFoldingPatterns(getContext());
}

Type TensorType::getElementType() const { return getImpl()->elementType; }
ArrayRef<SymInt> TensorType::getShape() const { return getImpl()->shape; }
ArrayRef<SymInt> SymIntsAttr::getValues() const { return getImpl()->values; }

SymInt TensorType::getByteSize() const {
  return getNumElements() * byteWidthOf(getElementType());
}

std::string toString(TensorType type) {
  return dtypeName(type.getElementType()) + toString(type.getShape());
}

OperandRange tensorOperands(Operation *op) {
  OperandRange operands = op->getOperands();
  while (!operands.empty() && isa<SizeType>(operands.back().getType()))
    operands = operands.drop_back();
  return operands;
}

ResultRange tensorResults(Operation *op) {
  ResultRange results = op->getResults();
  while (!results.empty() && isa<SizeType>(results.back().getType()))
    results = results.drop_back();
  return results;
}

} // namespace kerf
