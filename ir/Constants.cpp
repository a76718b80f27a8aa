#include "ir/Constants.h"

#include "ir/Flow.h"
#include "ir/evaluate/Evaluator.h"

namespace kerf {

/// Whether it is short enough to be a list of sizes, or of a layer's scales.
static bool isList(Value value) {
  constexpr int64_t maxLength = 1 << 20;
  return isStatic(shapeOf(value)) &&
         typeOf(value).getNumElements().constantTerm() <= maxLength;
}

bool hasStaticAttributes(Operation *op) {
  return llvm::none_of(op->getAttrDictionary(), [](NamedAttribute attribute) {
    auto list = dyn_cast<SymIntsAttr>(attribute.getValue());
    return list && llvm::any_of(list.getValues(), [](const SymInt &value) {
             return value.anySymbol([](const Atom &symbol) {
               return symbol.kind == Atom::Kind::Dimension;
             });
           });
  });
}

Value materialize(OpBuilder &builder, Location location,
                  const Literal &literal) {
  if (TypedAttr value = literal.splatValue())
    return createOp<FillOp>(builder, location, literal.tensorType(), value);
  return ConstantOp::create(builder, location, literal.tensorType(),
                            literal.toAttribute());
}

std::optional<Shape> knownIntegers(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !elementTypeOf(value).isInteger() || !isList(value))
    return std::nullopt;
  if (auto sizes = dyn_cast<SizesOp>(op))
    return Shape(sizes.getValues());
  if (!WeightAnalysis().isConstant(value))
    return std::nullopt;
  std::optional<Literal> literal =
      llvm::expectedToOptional(Evaluator().evaluate(value));
  return literal ? std::optional(join(literal->values<int64_t>()))
                 : std::nullopt;
}

std::optional<std::vector<double>> knownReals(Value value) {
  if (!isList(value) || !WeightAnalysis().isConstant(value))
    return std::nullopt;
  std::optional<Literal> literal =
      llvm::expectedToOptional(Evaluator().evaluate(value));
  return literal ? std::optional(literal->values<double>()) : std::nullopt;
}

std::optional<double> knownReal(Value value) {
  if (auto fill = value.getDefiningOp<FillOp>())
    if (auto real = dyn_cast<FloatAttr>(fill.getValue()))
      return real.getValueAsDouble();
  return std::nullopt;
}

bool isUniformAlong(Value value, int64_t axis) {
  if (shapeOf(value)[axis] == 1 || value.getDefiningOp<FillOp>())
    return true;
  auto view = value.getDefiningOp<ViewOp>();
  return view && llvm::none_of(view.getMap(), [&](const SymInt &coordinate) {
           return coordinate.dependsOn(mapVariable(axis));
         });
}

Value beforeNarrowing(Value weight) {
  Operation *op = weight.getDefiningOp();
  bool narrows = isRelabelling(op) && elementTypeOf(op->getOperand(0)).isF32();
  return narrows ? op->getOperand(0) : weight;
}

//===- Weights ------------------------------------------------------------===//

WeightAnalysis::Facts WeightAnalysis::factsOf(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  // Depth first with a stack of our own: graphs are as deep as they are long.
  SmallVector<Value> pending{value};
  while (!pending.empty()) {
    Value top = pending.back();
    Operation *op = top.getDefiningOp();
    bool constant = isa_and_present<GraphOp>(op) && isStatic(shapeOf(top)) &&
                    hasStaticAttributes(op);
    // Kernels compute the masks and positions that are too large to store.
    if (constant && isa<IotaOp>(op))
      constant =
          typeOf(top).getNumElements().constantTerm() <= maxComputedConstant;
    for (unsigned i = 0; constant && i < op->getNumOperands(); ++i) {
      auto found = known.find(op->getOperand(i));
      if (found == known.end())
        pending.push_back(op->getOperand(i));
      constant = found != known.end() && found->second.isConstant;
    }
    if (pending.back() == top) {
      Facts facts{constant, constant ? storedBytesOf(op) : 0};
      known[pending.pop_back_val()] = facts;
    }
  }
  return known[value];
}

static bool isBroadcast(Value value) {
  auto view = value.getDefiningOp<ViewOp>();
  return view && view.isBroadcast();
}

/// Whether `type` is too small to matter, as a layer's biases and scales are.
static bool isSlight(TensorType type) {
  constexpr int64_t fewElements = 256, maxChannels = 1 << 16;
  int64_t count = type.getNumElements().constantTerm();
  return count <= fewElements ||
         (count <= maxChannels && llvm::is_contained(type.getShape(), count));
}

int64_t WeightAnalysis::storedBytesOf(Operation *op) const {
  TensorType type = typeOf(op->getResult(0));
  int64_t own = byteWidthOf(type.getElementType()), bytes = 0;
  if (hasTrait<IsFormula>(op) || isBroadcast(op->getResult(0)))
    return 0;
  if (isa<ConstantOp, AnchorOp>(op) || isSlight(type))
    return own;
  if (isa<UnpackOp>(op))
    return 1;
  // A map needs an element of each operand, and the others one of some operand.
  bool needsAll = isa<MapOp, DequantizeOp>(op);
  for (Value operand :
       llvm::SetVector<Value>(op->operand_begin(), op->operand_end())) {
    int64_t part = known.lookup(operand).storedBytes;
    bytes = needsAll ? bytes + part : std::max(bytes, part);
  }
  return std::min(bytes, own);
}

bool WeightAnalysis::isWidened(Value value) {
  // Converting a repeated constant, such as a block's zero point, would store
  // every repeat.
  if (auto map = value.getDefiningOp<MapOp>();
      map && map.getNumOperands() == 1 && isBroadcast(map.getOperand(0)))
    return isConstant(value);
  int64_t bytes = factsOf(value).storedBytes;
  return bytes > 0 && bytes < byteWidthOf(elementTypeOf(value));
}

bool WeightAnalysis::isWeight(Value value) {
  return isConstant(value) && !isWidened(value) && !isBroadcast(value) &&
         !isa<FillOp, IotaOp>(value.getDefiningOp());
}

} // namespace kerf
