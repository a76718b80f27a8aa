// The type of each operation's result. The messages are for users: the builder
// reports them against the node of the model that it is importing.

#include "ir/Dialect.h"
#include "ir/Winograd.h"

namespace kerf {
namespace {

using Result = Expected<TensorType>;

Error sameElements(ValueRange operands) {
  for (Value operand : operands.drop_front())
    if (elementTypeOf(operand) != elementTypeOf(operands.front()))
      return makeError("operands are {} and {}, but must have one type",
                       dtypeName(elementTypeOf(operands.front())),
                       dtypeName(elementTypeOf(operand)));
  return Error::success();
}

Error isFloating(Value operand) {
  if (elementTypeOf(operand).isFloat())
    return Error::success();
  return makeError("operand is {}, but must be floating-point",
                   dtypeName(elementTypeOf(operand)));
}

/// The element type of a contraction of `factors`.
Expected<Type> productType(ValueRange factors) {
  Type type = elementTypeOf(factors[0]);
  if (type.isInteger(8) && elementTypeOf(factors[1]).isInteger(8))
    return sumTypeOf(type);
  KERF_CHECK(sameElements(factors));
  return type;
}

Error hasType(TypedAttr value, Type elementType) {
  if (isa<IntegerAttr, FloatAttr>(value) &&
      value.getType() == scalarTypeOf(elementType))
    return Error::success();
  return makeError("value is {}, but elements are {}", value.getType(),
                   elementType);
}

Error validAxes(ArrayRef<int64_t> axes, Value source) {
  int64_t rank = typeOf(source).getRank(), previous = -1;
  for (int64_t axis : axes)
    if (std::exchange(previous, axis) >= axis || axis >= rank)
      return makeError("axes [{}] must be ascending and below the rank, {}",
                       joinText(axes), rank);
  return Error::success();
}

Error validMap(ArrayRef<SymInt> map, size_t size, ArrayRef<SymInt> domain) {
  if (map.size() != size)
    return makeError("map has {} coordinates, but needs {}", map.size(), size);
  for (const SymInt &coordinate : map)
    if (coordinate.anySymbol([&](const Atom &symbol) {
          return symbol.kind == Atom::Kind::Index && symbol.id >= domain.size();
        }))
      return makeError("{} names an axis that the result lacks", coordinate);
  return Error::success();
}

/// Symbolic maps may rely on a `kerf.require`, so only certain faults count.
Error staysWithin(ArrayRef<SymInt> map, ArrayRef<SymInt> domain,
                  ArrayRef<SymInt> source) {
  KERF_CHECK(validMap(map, source.size(), domain));
  if (!isStatic(domain) || numElements(domain) == 0)
    return Error::success();
  Index last = llvm::map_to_vector<4>(domain, [](auto &n) { return n - 1; });
  for (const Index &corner : {Index(domain.size()), last})
    for (auto [position, extent] : llvm::zip(applyMap(map, corner), source))
      if (provablyLess(position, 0) || provablyLessEqual(extent, position))
        return makeError("map reads position {} of an axis of extent {}",
                         position, extent);
  return Error::success();
}

Error validScalarBody(Block &body, TypeRange arguments, Type result) {
  auto scalars = llvm::map_to_vector(arguments, scalarTypeOf);
  if (!llvm::equal(body.getArgumentTypes(), scalars))
    return makeError("body must take one element of each operand");
  if (!isa<YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(),
                   TypeRange(scalarTypeOf(result))))
    return makeError("body must yield {}", scalarTypeOf(result));
  for (Operation &op : body.without_terminator())
    if (!isa<arith::ArithDialect, math::MathDialect>(op.getDialect()))
      return makeError("body holds {}, which is not scalar", op.getName());
  return Error::success();
}

Result slide(Value source, const Window &window, const SymInt &channels) {
  ArrayRef<SymInt> shape = shapeOf(source);
  size_t rank = window.taps.size();
  if (shape.size() != rank + 2)
    return makeError("input has rank {}, but a {}-d window needs rank {}",
                     shape.size(), rank, rank + 2);
  if (!llvm::all_equal({rank, window.strides.size(), window.dilations.size(),
                        window.before.size(), window.after.size()}))
    return makeError("strides, dilations and padding must have {} axes", rank);
  for (const SymInt &step : join(window.taps, window.strides, window.dilations))
    if (step.range().min < 1 || step.range().max > INT32_MAX)
      return makeError("window sizes, strides and dilations must be positive "
                       "32-bit numbers, not {}",
                       step);
  for (const SymInt &padding : join(window.before, window.after))
    if (provablyLess(padding, 0))
      return makeError("padding must not be negative, but is {}", padding);
  Shape output = window.outputShape(spatialPart(shape));
  for (const SymInt &extent : output)
    if (provablyLess(extent, 0))
      return makeError("a window of {} does not fit an input of {}",
                       toString(window.tapShape()),
                       toString(spatialPart(shape)));
  return typeOf(source).withShape(join(shape.front(), output, channels));
}

/// Whether an attention's keys may have the batch axes `key`.
bool canShareHeads(ArrayRef<SymInt> query, ArrayRef<SymInt> key) {
  return query == key ||
         (query.drop_back() == key.drop_back() && key.back() != 0 &&
          !provablyLess(0, mod(query.back(), key.back())));
}

Error hasChannels(Value source, const SymInt &wanted) {
  if (shapeOf(source).empty() || shapeOf(source).back() == wanted)
    return Error::success();
  return makeError("input has {} channels, but the filter takes {}",
                   shapeOf(source).back(), wanted);
}

} // namespace

LogicalResult verifyInferredType(Operation *op) {
  Result inferred = cast<GraphOp>(op).inferType();
  if (!inferred)
    return op->emitOpError(llvm::toString(inferred.takeError()));
  if (*inferred != op->getResult(0).getType())
    return op->emitOpError("result must be ") << toString(*inferred);
  return success();
}

Result ConstantOp::inferType() {
  ShapedType type = getValue().getShapedType();
  return TensorType::get(type.getElementType(), join(type.getShape()));
}

Result FillOp::inferType() {
  KERF_CHECK(hasType(getValue(), getType().getElementType()));
  return getType();
}

Result IotaOp::inferType() {
  KERF_CHECK(validMap(getFormula(), 1, getType().getShape()));
  return TensorType::get(IntegerType::get(getContext(), 64),
                         getType().getShape());
}

Result SizesOp::inferType() {
  if (getType().getNumElements() != std::ssize(getValues()))
    return makeError("has {} values for {} elements", getValues().size(),
                     getType().getNumElements());
  if (!getType().getElementType().isInteger())
    return makeError("elements must be integers");
  return getType();
}

Result ReshapeOp::inferType() {
  SymInt from = typeOf(getSource()).getNumElements();
  SymInt to = getType().getNumElements();
  if (provablyLess(from, to) || provablyLess(to, from))
    return makeError("cannot reshape {} elements into {}", from,
                     toString(getType().getShape()));
  return typeOf(getSource()).withShape(getType().getShape());
}

Result ViewOp::inferType() {
  KERF_CHECK(staysWithin(getMap(), getType().getShape(), shapeOf(getSource())));
  return typeOf(getSource()).withShape(getType().getShape());
}

Result StretchOp::inferType() {
  ArrayRef<SymInt> from = shapeOf(getSource()), to = getType().getShape();
  bool fits = from.size() == to.size();
  for (auto [extent, wanted] : llvm::zip(from, to))
    fits &= !provablyFails(Relation::Stretches, extent, wanted);
  if (!fits)
    return makeError("{} does not stretch to {}", toString(from), toString(to));
  return typeOf(getSource()).withShape(to);
}

Result ConcatOp::inferType() {
  if (getParts().empty())
    return makeError("needs at least one operand");
  Value first = getParts().front();
  auto axis = int64_t(getAxis());
  KERF_CHECK(sameElements(getParts()));
  KERF_CHECK(validAxes(axis, first));
  Shape shape(shapeOf(first));
  for (Value part : getParts().drop_front()) {
    if (shapeOf(part).size() != shape.size() ||
        without(shapeOf(part), axis) != without(shape, axis))
      return makeError("shapes {} and {} differ outside axis {}",
                       toString(shapeOf(first)), toString(shapeOf(part)), axis);
    shape[axis] += shapeOf(part)[axis];
  }
  return typeOf(first).withShape(shape);
}

Result PadOp::inferType() {
  Shape shape(shapeOf(getSource()));
  KERF_CHECK(hasType(getValue(), elementTypeOf(getSource())));
  if (getBefore().size() != shape.size() || getAfter().size() != shape.size())
    return makeError("padding must have {} axes", shape.size());
  for (auto [extent, before, after] : llvm::zip(shape, getBefore(), getAfter()))
    extent += before + after;
  return typeOf(getSource()).withShape(shape);
}

Result GatherOp::inferType() {
  auto axis = int64_t(getAxis());
  KERF_CHECK(validAxes(axis, getSource()));
  Type type = elementTypeOf(getIndices());
  if (!type.isSignlessInteger(64))
    return makeError("indices are {}, but must be int64", dtypeName(type));
  KERF_CHECK(staysWithin(getMap(), shapeOf(getIndices()),
                         without(shapeOf(getSource()), axis)));
  return typeOf(getSource()).withShape(shapeOf(getIndices()));
}

Result MapOp::inferType() {
  for (Value input : getInputs())
    if (shapeOf(input) != getType().getShape())
      return makeError("operand has shape {}, but the result has {}",
                       toString(shapeOf(input)),
                       toString(getType().getShape()));
  KERF_CHECK(validScalarBody(*getBody(),
                             llvm::map_to_vector(getInputs(), elementTypeOf),
                             getType().getElementType()));
  return getType();
}

Result DequantizeOp::inferType() {
  if (!elementTypeOf(getValues()).isInteger(8) ||
      !elementTypeOf(getZero()).isInteger() ||
      !elementTypeOf(getScale()).isF32() ||
      !getType().getElementType().isFloat() ||
      !llvm::all_equal(
          {shapeOf(getValues()), shapeOf(getScale()), shapeOf(getZero())}))
    return makeError("needs bytes, f32 scales and integer zero points of one "
                     "shape, and gives floats");
  return getType().withShape(shapeOf(getValues()));
}

Result UnpackOp::inferType() {
  if (getType().getRank() != 2 || !isStatic(getType().getShape()) ||
      !getType().getElementType().isFloat())
    return makeError("gives a matrix of floats, of fixed size");
  if (!llvm::is_contained({2U, 4U, 8U}, getBits()) || int64_t(getBlock()) < 1 ||
      (getLevels() && getLevels()->size() != 1U << getBits()))
    return makeError("needs 2, 4 or 8 bits, a positive block, and a level for "
                     "each code if it has any");
  SymInt rows = getType().getShape()[0],
         strips = ceilDiv(getType().getShape()[1], width),
         blocks = ceilDiv(rows, int64_t(getBlock()));
  Shape parameters{strips, blocks, width},
      words{strips, ceilDiv(blocks * int64_t(getBlock()), getCodesPerWord()),
            width};
  if (!elementTypeOf(getWords()).isSignlessInteger(32) ||
      !scalarTypeOf(elementTypeOf(getScales())).isF32() ||
      !(elementTypeOf(getZeros()).isUnsignedInteger(8) ||
        scalarTypeOf(elementTypeOf(getZeros())).isF32()) ||
      shapeOf(getWords()) != ArrayRef(words) ||
      shapeOf(getScales()) != ArrayRef(parameters) ||
      shapeOf(getZeros()) != ArrayRef(parameters))
    return makeError("needs int32{} words, and scales and zero points of {}",
                     toString(words), toString(parameters));
  return getType();
}

Result ReduceOp::inferType() {
  KERF_CHECK(validAxes(getAxes(), getSource()));
  Shape shape(shapeOf(getSource()));
  for (int64_t axis : getAxes())
    shape[axis] = 1;
  return typeOf(getSource()).withShape(shape);
}

Result SoftmaxOp::inferType() {
  if (getLog() && getMaskable())
    return makeError("a logarithm cannot be maskable");
  KERF_CHECK(validAxes(getAxes(), getSource()));
  KERF_CHECK(isFloating(getSource()));
  return typeOf(getSource());
}

Result NormOp::inferType() {
  KERF_CHECK(validAxes(getAxes(), getSource()));
  KERF_CHECK(isFloating(getSource()));
  return typeOf(getSource());
}

Result ScanOp::inferType() {
  KERF_CHECK(validAxes(int64_t(getAxis()), getSource()));
  return typeOf(getSource());
}

Result SortOp::inferType() {
  auto axis = int64_t(getAxis());
  KERF_CHECK(validAxes(axis, getSource()));
  Shape shape(shapeOf(getSource()));
  if (getType().getRank() == std::ssize(shape))
    shape[axis] = getType().getShape()[axis];
  return TensorType::get(IntegerType::get(getContext(), 64), shape);
}

Result ScatterOp::inferType() {
  auto axis = int64_t(getAxis());
  KERF_CHECK(validAxes(axis, getSource()));
  KERF_CHECK(sameElements({getSource(), getUpdates()}));
  ArrayRef<SymInt> shape = shapeOf(getUpdates());
  if (!elementTypeOf(getIndices()).isSignlessInteger(64) ||
      shapeOf(getIndices()) != shape ||
      shape.size() != shapeOf(getSource()).size() ||
      without(shape, axis) != without(shapeOf(getSource()), axis))
    return makeError("indices {} and updates {} do not fit {}",
                     toString(typeOf(getIndices())), toString(shape),
                     toString(shapeOf(getSource())));
  return typeOf(getSource());
}

Result SuppressOp::inferType() {
  TensorType type = typeOf(getSource());
  if (!type.getElementType().isInteger(1) || type.getRank() == 0 ||
      getConflicts().getType() !=
          type.withShape(join(type.getShape(), type.getShape().back())))
    return makeError("needs bool candidates, and a bool for each pair of them");
  if (typeOf(getLimit()) !=
      TensorType::get(IntegerType::get(getContext(), 64), {}))
    return makeError("needs one int64 as its limit");
  return type;
}

Result MatmulOp::inferType() {
  ArrayRef<SymInt> lhs = shapeOf(getLhs()), rhs = shapeOf(getRhs());
  KERF_TRY(Type type, productType(getOperands().take_front(2)));
  if (lhs.size() < 2 || rhs.size() < 2 ||
      rhs.drop_back() != ArrayRef<SymInt>(join(lhs.drop_back(2), lhs.back())))
    return makeError("cannot multiply {} by {}", toString(lhs), toString(rhs));
  return TensorType::get(type, join(lhs.drop_back(), rhs.back()));
}

Result AttentionOp::inferType() {
  ArrayRef<SymInt> query = shapeOf(getQuery()), key = shapeOf(getKey()),
                   value = shapeOf(getValue());
  KERF_CHECK(sameElements(getOperands().take_front(3)));
  KERF_CHECK(isFloating(getQuery()));
  if (query.size() < 2 || key.size() != query.size() ||
      value.size() != query.size() || key.back() != query.back() ||
      !canShareHeads(query.drop_back(2), key.drop_back(2)) ||
      key.drop_back() != value.drop_back())
    return makeError("query {}, key {} and value {} do not fit together",
                     toString(query), toString(key), toString(value));
  Shape scores = join(query.drop_back(), key.drop_back().back());
  SmallVector<Type> arguments{elementTypeOf(getQuery())};
  for (Value extra : getExtras()) {
    if (shapeOf(extra) != ArrayRef<SymInt>(scores))
      return makeError("extra has shape {}, but the scores have {}",
                       toString(shapeOf(extra)), toString(scores));
    arguments.push_back(elementTypeOf(extra));
  }
  KERF_CHECK(validScalarBody(*getBody(), arguments, arguments.front()));
  if (getDropout() &&
      (getExtras().empty() ||
       scalarTypeOf(arguments.back()) != scalarTypeOf(arguments.front())))
    return makeError("dropout needs a last extra of the scores' type");
  return typeOf(getQuery()).withShape(join(query.drop_back(), value.back()));
}

Result AttentionGradientOp::inferType() {
  ArrayRef<SymInt> query = shapeOf(getQuery()), key = shapeOf(getKey());
  KERF_CHECK(sameElements(getFactors()));
  KERF_CHECK(isFloating(getQuery()));
  if (query.size() < 2 || key.size() != query.size() ||
      without(key, std::ssize(key) - 2) !=
          without(query, std::ssize(key) - 2) ||
      shapeOf(getValue()) != key || shapeOf(getGradient()) != query)
    return makeError("query {}, key {}, value {} and gradient {} do not fit "
                     "together",
                     toString(query), toString(key),
                     toString(shapeOf(getValue())),
                     toString(shapeOf(getGradient())));
  Shape scores = join(query.drop_back(), key.end()[-2]);
  for (Value each : {getBias(), getKept()})
    if (shapeOf(each) != ArrayRef(scores) ||
        scalarTypeOf(elementTypeOf(each)) !=
            scalarTypeOf(elementTypeOf(getQuery())))
      return makeError("bias and kept must have the scores' type and shape, {}",
                       toString(scores));
  return typeOf(getQuery())
      .withShape(join(query.drop_back(2), query.end()[-2] + 2 * key.end()[-2],
                      query.back()));
}

Result ConvOp::inferType() {
  ArrayRef<SymInt> filter = shapeOf(getFilter());
  KERF_TRY(Type type, productType(getOperands().take_front(2)));
  if (!elementTypeOf(getSource()).isInteger(8))
    KERF_CHECK(isFloating(getSource()));
  if (filter.size() < 4 || !isStatic(filter))
    return makeError("filter must have taps and a fixed shape, not {}",
                     toString(filter));
  ArrayRef<SymInt> channels = filter.take_back(3);
  KERF_CHECK(hasChannels(getSource(), channels[0] * channels[1]));
  KERF_TRY(TensorType slid,
           slide(getSource(), getWindow(), channels[1] * channels[2]));
  return TensorType::get(type, slid.getShape());
}

Result WinogradOp::inferType() {
  ArrayRef<SymInt> filter = shapeOf(getFilter());
  KERF_CHECK(isFloating(getSource()));
  if (elementTypeOf(getFilter()) != scalarTypeOf(elementTypeOf(getSource())))
    return makeError(
        "filter must be of the type that the source is computed in");
  if (getTaps().size() != 2 || getOutputs() < 2 ||
      getOutputs() > WinogradAxis::maxOutputs)
    return makeError("must have a 2-d window, and from 2 to {} outputs",
                     WinogradAxis::maxOutputs);
  KERF_TRY(TensorType type,
           slide(getSource(), getWindow(), filter.empty() ? 0 : filter.back()));
  WinogradPlan plan(getWindow(), int64_t(getOutputs()));
  Shape wanted{plan.down.points(), plan.across.points(),
               plan.pieces() * shapeOf(getSource()).back(),
               type.getShape().back()};
  if (filter != ArrayRef(wanted))
    return makeError("filter must be {}, not {}", toString(wanted),
                     toString(filter));
  return type;
}

Result FilterGradientOp::inferType() {
  ArrayRef<SymInt> source = shapeOf(getSource()),
                   gradient = shapeOf(getGradient());
  KERF_CHECK(sameElements(getOperands()));
  KERF_CHECK(isFloating(getSource()));
  size_t rank = getTaps().size();
  if (rank == 0 ||
      !llvm::all_equal({rank, getStrides().size(), getDilations().size(),
                        getBefore().size(), source.size() - 2,
                        gradient.size() - 2}) ||
      source.front() != gradient.front())
    return makeError("source {} and gradient {} must have one batch, and the "
                     "window's axes",
                     toString(source), toString(gradient));
  auto groups = int64_t(getGroups()), parts = int64_t(getParts());
  for (const SymInt &count :
       join(getTaps(), getStrides(), getDilations(), groups, parts))
    if (count.range().min < 1 || count.range().max > INT32_MAX)
      return makeError("taps, strides, dilations, groups and parts must be "
                       "positive 32-bit numbers, not {}",
                       count);
  for (const SymInt &channels : {source.back(), gradient.back()})
    if (!channels.isConstant() || mod(channels, groups) != 0)
      return makeError("{} channels do not make {} groups of a fixed size",
                       channels, groups);
  return typeOf(getSource())
      .withShape(join(parts, gradient.back(), getTaps(),
                      floorDiv(source.back(), groups)));
}

Result TallyOp::inferType() {
  KERF_CHECK(isFloating(getSource()));
  if (shapeOf(getSource()).empty())
    return makeError("needs an axis to keep");
  return TensorType::get(Float64Type::get(getContext()),
                         shapeOf(getSource()).take_back());
}

Result PoolOp::inferType() {
  ArrayRef<SymInt> shape = shapeOf(getSource());
  return slide(getSource(), getWindow(), shape.empty() ? 0 : shape.back());
}

Result PartOp::inferType() {
  auto axis = int64_t(getAxis());
  KERF_CHECK(validAxes(axis, getSource()));
  ArrayRef<SymInt> part = shapeOf(getSource()), whole = getType().getShape();
  if (getStart().size() != 1 || part.size() != whole.size() ||
      without(part, axis) != without(whole, axis) ||
      provablyLess(getStart()[0], 0) ||
      provablyLess(whole[axis], getStart()[0] + part[axis]))
    return makeError("{} at {} is not a window of {}", toString(part),
                     toString(getStart()), toString(whole));
  return typeOf(getSource()).withShape(whole);
}

} // namespace kerf
