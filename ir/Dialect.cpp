// Registers the dialect, and answers questions about its types and operations.

#include "ir/Dialect.h"
#include "ir/Syntax.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/SetVector.h"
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
  addTypes<TensorType>();
  addAttributes<SymIntsAttr>();
  addOperations<
#define GET_OP_LIST
#include "ir/Ops.cpp.inc"
      >();
}

//===- Types --------------------------------------------------------------===//

Type TensorType::getElementType() const { return getImpl()->elementType; }
ArrayRef<SymInt> TensorType::getShape() const { return getImpl()->shape; }
ArrayRef<SymInt> SymIntsAttr::getValues() const { return getImpl()->values; }

SymInt TensorType::getByteSize() const {
  return getNumElements() * byteWidthOf(getElementType());
}

Type scalarTypeOf(Type elementType) {
  if (isNarrowFloat(elementType))
    return Float32Type::get(elementType.getContext());
  if (!elementType.isUnsignedInteger())
    return elementType;
  return IntegerType::get(elementType.getContext(),
                          elementType.getIntOrFloatBitWidth());
}

Type sumTypeOf(Type factor) {
  return factor.isInteger(8) ? IntegerType::get(factor.getContext(), 32)
                             : scalarTypeOf(factor);
}

int64_t byteWidthOf(Type elementType) {
  return llvm::divideCeil(elementType.getIntOrFloatBitWidth(), 8);
}

std::string dtypeName(Type elementType) {
  if (elementType.isInteger(1))
    return "bool";
  if (elementType.isBF16())
    return "bfloat16";
  const char *family = elementType.isFloat()             ? "float"
                       : elementType.isUnsignedInteger() ? "uint"
                                                         : "int";
  return formatText("{}{}", family, elementType.getIntOrFloatBitWidth());
}

Type elementTypeNamed(StringRef name, MLIRContext *context) {
  Builder builder(context);
  SmallVector<Type> types{builder.getF32Type(), builder.getF64Type(),
                          builder.getF16Type(), builder.getBF16Type(),
                          builder.getI1Type()};
  for (unsigned width : {8, 16, 32, 64})
    types.append({builder.getIntegerType(width),
                  builder.getIntegerType(width, /*isSigned=*/false)});
  for (Type type : types)
    if (dtypeName(type) == name)
      return type;
  return {};
}

std::string toString(TensorType type) {
  return dtypeName(type.getElementType()) + toString(type.getShape());
}

TypedAttr scalarAttribute(Type elementType, double value) {
  if (elementType.isFloat())
    return FloatAttr::get(
        scalarTypeOf(elementType),
        FloatAttr::get(elementType, value).getValueAsDouble());
  APSInt bits(64, /*isUnsigned=*/false);
  bool isExact = false;
  APFloat(value).convertToInteger(bits, APFloat::rmTowardZero, &isExact);
  return IntegerAttr::get(scalarTypeOf(elementType),
                          bits.trunc(elementType.getIntOrFloatBitWidth()));
}

TypedAttr identityOf(Combiner combiner, Type elementType) {
  if (combiner == Combiner::Sum || combiner == Combiner::Product)
    return scalarAttribute(elementType, combiner == Combiner::Sum ? 0 : 1);
  bool lowest = combiner == Combiner::Max;
  if (elementType.isFloat())
    return scalarAttribute(elementType, lowest ? -INFINITY : INFINITY);
  unsigned width = elementType.getIntOrFloatBitWidth();
  bool isUnsigned = elementType.isUnsignedInteger() || width == 1;
  return IntegerAttr::get(scalarTypeOf(elementType),
                          lowest ? APSInt::getMinValue(width, isUnsigned)
                                 : APSInt::getMaxValue(width, isUnsigned));
}

//===- Windows ------------------------------------------------------------===//

bool Window::isPadded() const {
  return llvm::any_of(join(before, after),
                      [](const SymInt &padding) { return padding != 0; });
}

Shape Window::outputShape(ArrayRef<SymInt> input) const {
  Shape output;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    SymInt slack = input[axis] + before[axis] + after[axis] - span(axis);
    output.push_back(floorDiv(slack, strides[axis]) + 1);
  }
  return output;
}

Index Window::inputIndex(ArrayRef<SymInt> output, ArrayRef<SymInt> tap) const {
  Index input;
  for (int64_t axis = 0; axis < rank(); ++axis)
    input.push_back(output[axis] * strides[axis] + tap[axis] * dilations[axis] -
                    before[axis]);
  return input;
}

Window ConvOp::getWindow() {
  Axes taps;
  for (const SymInt &extent : shapeOf(getFilter()).drop_back(3))
    taps.push_back(extent.constantTerm());
  return {taps, Axes(getStrides()), Axes(getDilations()), Shape(getBefore()),
          Shape(getAfter())};
}

Window WinogradOp::getWindow() {
  return {{3, 3}, {1, 1}, {1, 1}, Shape(getBefore()), Shape(getAfter())};
}

Window PoolOp::getWindow() {
  return {Axes(getTaps()), Axes(getStrides()), Axes(getDilations()),
          Shape(getBefore()), Shape(getAfter())};
}

//===- Operations ---------------------------------------------------------===//

std::optional<Axes> ViewOp::getPermutation() {
  ArrayRef<SymInt> from = shapeOf(getSource()), to = shapeOf(getResult());
  if (from.size() != to.size())
    return std::nullopt;
  Index coordinates = coordinatesOf(to);
  Index map = applyMap(getMap(), coordinates);
  Axes order;
  for (auto [coordinate, extent] : llvm::zip(coordinates, to)) {
    // Axes of extent 1 all look alike, so they are paired in order.
    int64_t axis = 0;
    while (axis < std::ssize(from) &&
           (map[axis] != coordinate || from[axis] != extent ||
            llvm::is_contained(order, axis)))
      ++axis;
    if (axis == std::ssize(from))
      return std::nullopt;
    order.push_back(axis);
  }
  return order;
}

bool ViewOp::isBroadcast() {
  // Typical sizes would hide a broadcast along a batch of 1.
  SymInt from = typeOf(getSource()).getNumElements();
  SymInt to = getType().getNumElements();
  return !provablyLessEqual(to, from) && to.typical() >= from.typical();
}

Operation *MapOp::getSoleOperation() {
  Block &block = *getBody();
  Operation &first = block.front();
  bool isSole = first.getNextNode() == &block.back() &&
                llvm::equal(first.getOperands(), block.getArguments()) &&
                llvm::equal(first.getResults(), block.back().getOperands());
  return isSole ? &first : nullptr;
}

Operation *KernelOp::getAnchor() {
  for (Operation &op : *getBody())
    if (isAnchor(&op))
      return &op;
  return nullptr;
}

Value KernelOp::getYielded() { return getBody()->back().getOperand(0); }

Value KernelOp::getOutside(Value inside) {
  auto argument = dyn_cast<BlockArgument>(inside);
  return argument ? getOperand(argument.getArgNumber()) : Value();
}

std::string RequireOp::getMessage() {
  return formatText("{} needs {}", getPurpose(),
                    toString(getRelation(), getSizes()[0], getSizes()[1]));
}

bool provablyHolds(Relation relation, const SymInt &a, const SymInt &b) {
  if (relation == Relation::Ordered)
    return provablyLessEqual(a, b);
  return provablyEqual(a, b) || (relation == Relation::Stretches && a == 1);
}

bool provablyFails(Relation relation, const SymInt &a, const SymInt &b) {
  if (relation == Relation::Stretches)
    return provablyFails(Relation::Equal, a, b) &&
           provablyFails(Relation::Equal, a, 1);
  return provablyLess(b, a) ||
         (relation == Relation::Equal && provablyLess(a, b));
}

std::string toString(Relation relation, const SymInt &a, const SymInt &b) {
  return formatText("{} {} {}{}", a,
                    relation == Relation::Ordered ? "<=" : "==", b,
                    relation == Relation::Stretches ? " or 1" : "");
}

bool isWidening(Operation *op) {
  auto map = dyn_cast_if_present<MapOp>(op);
  return map && map.getNumOperands() == 1 &&
         map.getBody()->without_terminator().empty() &&
         isNarrowFloat(elementTypeOf(map.getOperand(0))) &&
         elementTypeOf(map).isF32();
}

Shape repeatsOf(StretchOp op) {
  Shape repeats;
  for (auto [from, to] : llvm::zip(shapeOf(op.getSource()), shapeOf(op)))
    repeats.push_back(to - from + 1);
  return repeats;
}

bool isAnchor(Operation *op) {
  return isa<ReduceOp, SoftmaxOp, NormOp, MatmulOp, AttentionOp, ConvOp,
             WinogradOp, PoolOp, ScanOp>(op) ||
         readsBackResult(op);
}

bool readsBackResult(Operation *op) {
  return isa_and_present<SortOp, ScatterOp, SuppressOp>(op);
}

SymInt workPerElement(Operation *anchor) {
  if (!anchor)
    return 1;
  ArrayRef<SymInt> source = shapeOf(anchor->getOperand(0));
  return TypeSwitch<Operation *, SymInt>(anchor)
      .Case([&](ReduceOp op) {
        return numElements(select(source, op.getAxes()));
      })
      .Case([&](PoolOp op) { return llvm::product_of(op.getTaps()); })
      .Case([&](MatmulOp) { return source.back(); })
      .Case([&](ConvOp op) {
        return numElements(shapeOf(op.getFilter()).drop_back(2));
      })
      .Case([&](WinogradOp) { return 9 * source.back(); })
      .Case([&](AttentionOp op) {
        return 2 * shapeOf(op.getKey()).take_back(2)[0];
      })
      .Default(SymInt(3)); // The passes of a softmax or a norm.
}

ValueRange factorsOf(Operation *op) {
  if (isa_and_present<MatmulOp, ConvOp, WinogradOp>(op))
    return op->getOperands();
  return isa_and_present<AttentionOp>(op) ? op->getOperands().take_front(3)
                                          : ValueRange();
}

Index sourceIndex(Operation *op, ArrayRef<SymInt> index) {
  if (auto view = dyn_cast<ViewOp>(op))
    return applyMap(view.getMap(), index);
  if (auto stretch = dyn_cast<StretchOp>(op)) {
    Index from(index);
    if (op->getParentOp()->hasAttr(generalAttribute))
      for (auto [coordinate, extent, repeats] :
           llvm::zip(from, shapeOf(stretch.getSource()), repeatsOf(stretch)))
        coordinate = repeats == 1 ? coordinate : min(coordinate, extent - 1);
    return from;
  }
  auto reshape = cast<ReshapeOp>(op);
  return reshapeIndex(index, shapeOf(reshape), shapeOf(reshape.getSource()));
}

std::optional<Index> resultIndex(Operation *op, ArrayRef<SymInt> index) {
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return reshapeIndex(index, shapeOf(reshape.getSource()), shapeOf(reshape));
  if (auto view = dyn_cast<ViewOp>(op))
    if (std::optional<Axes> order = view.getPermutation())
      return select(index, *order);
  return std::nullopt;
}

//===- Models -------------------------------------------------------------===//

Error expectSuccess(MLIRContext *context, function_ref<LogicalResult()> step) {
  std::string messages;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    messages +=
        formatText("\n  {}: {}", diagnostic.getLocation(), diagnostic.str());
  });
  if (succeeded(step()))
    return Error::success();
  return makeError("internal error; please report it:{}", messages);
}

SymInt arenaBytesOf(func::FuncOp plannedModel) {
  return plannedModel->getAttrOfType<SymIntsAttr>(arenaAttribute)
      .getValues()
      .front();
}

std::string inputName(func::FuncOp model, unsigned position) {
  auto name = model.getArgAttrOfType<StringAttr>(position, nameAttribute);
  return name ? name.str() : formatText("input{}", position);
}

std::string outputName(func::FuncOp model, unsigned position) {
  auto name = model.getResultAttrOfType<StringAttr>(position, nameAttribute);
  return name ? name.str() : formatText("output{}", position);
}

SmallVector<std::string> nodeNames(Location location) {
  llvm::SetVector<StringRef> names;
  location->walk([&](Location part) {
    if (auto named = dyn_cast<NameLoc>(part))
      names.insert(named.getName());
    return WalkResult::advance();
  });
  return llvm::map_to_vector(names, [](StringRef name) { return name.str(); });
}

std::string nodeSubject(StringRef name) {
  // A library's messages have room for 512 bytes, and the cause comes last.
  constexpr size_t maxLength = 200;
  return formatText("node '{}{}'", name.take_front(maxLength),
                    name.size() > maxLength ? "..." : "");
}

std::string sourceNodeOf(Operation *op) {
  SmallVector<std::string> nodes = nodeNames(op->getLoc());
  return nodes.empty() ? formatText("a {}", op->getName().stripDialect())
                       : nodeSubject(nodes[0]);
}

} // namespace kerf
