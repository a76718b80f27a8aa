// Walks the graph, and evaluates the operations that only move elements.

#include "ir/evaluate/Evaluator.h"

#include "ir/Kernels.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

using Extents = SmallVector<int64_t, 4>;

/// A rectangular selection of a literal's elements.
struct Strided {
  const Literal &literal;
  int64_t offset;
  Extents strides;
};

/// The part of `literal` that starts at `corner`.
Strided blockAt(const Literal &literal, ArrayRef<int64_t> corner = {}) {
  Strided block{literal, 0, Extents(literal.shape().size())};
  int64_t stride = 1;
  for (int64_t axis = std::ssize(block.strides) - 1; axis >= 0; --axis) {
    block.strides[axis] = stride;
    block.offset += corner.empty() ? 0 : corner[axis] * stride;
    stride *= literal.shape()[axis];
  }
  return block;
}

/// One axis of a copy. Steps are in bytes.
struct Run {
  int64_t count = 1, readStep = 0, writeStep = 0;
};

template <size_t Width>
void copyRuns(const char *read, char *write, ArrayRef<Run> runs) {
  if (runs.size() > 2) {
    for (int64_t i = 0; i < runs[0].count; ++i)
      copyRuns<Width>(read + i * runs[0].readStep,
                      write + i * runs[0].writeStep, runs.drop_front());
    return;
  }
  // In bands of the last axis, so that a transpose keeps its lines in the
  // cache.
  auto [outer, inner] = std::pair(runs[0], runs[1]);
  int64_t band = std::abs(inner.readStep) > int64_t(Width) ? 8 : inner.count;
  for (int64_t first = 0; first < inner.count; first += band)
    for (int64_t i = 0; i < outer.count; ++i)
      for (int64_t j = first; j < std::min(first + band, inner.count); ++j)
        std::memcpy(write + i * outer.writeStep + j * inner.writeStep,
                    read + i * outer.readStep + j * inner.readStep, Width);
}

/// All weights pass through here, several times.
void copy(const Strided &from, const Strided &to, ArrayRef<int64_t> shape) {
  if (llvm::is_contained(shape, 0))
    return;
  withStorageType(to.literal.elementType(), [&]<typename T>(T) {
    constexpr int64_t width = sizeof(T);
    SmallVector<Run> runs(2);
    for (auto [count, read, write] : llvm::zip(shape, from.strides, to.strides))
      if (count > 1)
        runs.push_back({count, read * width, write * width});
    // The axis that is nearest to dense in the source goes next to the last.
    if (runs.size() > 4)
      std::swap(runs.end()[-2],
                *std::ranges::min_element(
                    runs.begin() + 2, runs.end() - 1, {},
                    [](const Run &run) { return std::abs(run.readStep); }));
    copyRuns<width>(from.literal.data() + from.offset * width,
                    to.literal.data() + to.offset * width, runs);
  });
}

int64_t valueAt(const SymInt &formula, ArrayRef<int64_t> index) {
  return formula.evaluate([&](const Atom &symbol) { return index[symbol.id]; });
}

/// Fills `result` with the elements of `source` at the positions given.
void collect(const Literal &source, Literal &result,
             function_ref<int64_t(ArrayRef<int64_t>)> positionOf) {
  int64_t width = byteWidthOf(source.elementType());
  char *write = result.data();
  forEachIndex(result.shape(), [&](ArrayRef<int64_t> index) {
    std::memcpy(write, source.data() + positionOf(index) * width, width);
    write += width;
  });
}

Literal view(const Literal &source, ArrayRef<SymInt> map, Literal result) {
  SymInt position = linearize(map, join(source.shape()));
  Strided from{source, valueAt(position, Extents(result.shape().size())), {}};
  for (size_t axis = 0; axis < result.shape().size(); ++axis) {
    std::optional<SymInt> stride = strideOf(position, mapVariable(axis));
    if (!stride || !stride->isConstant()) {
      collect(source, result, [&](auto i) { return valueAt(position, i); });
      return result;
    }
    from.strides.push_back(stride->constantTerm());
  }
  copy(from, blockAt(result), result.shape());
  return result;
}

Literal stretch(const Literal &source, Literal result) {
  Strided from = blockAt(source);
  for (auto [stride, extent] : llvm::zip(from.strides, source.shape()))
    stride = extent == 1 ? 0 : stride;
  copy(from, blockAt(result), result.shape());
  return result;
}

Expected<Literal> gather(const Literal &source, const Literal &indices,
                         ArrayRef<SymInt> map, int64_t axis, bool isFromFront,
                         Literal result) {
  int64_t extent = source.shape()[axis];
  std::vector<int64_t> picks = indices.values<int64_t>();
  for (int64_t &pick : picks)
    KERF_CHECK(resolveIndex(pick, extent, isFromFront));
  SymInt base = linearize(mergeAxes(map, {0}, axis), join(source.shape()));
  int64_t stride = blockAt(source).strides[axis], next = 0;
  collect(source, result, [&](ArrayRef<int64_t> index) {
    return valueAt(base, index) + picks[next++] * stride;
  });
  return result;
}

Literal concat(ArrayRef<Literal> parts, int64_t axis, Literal result) {
  Extents corner(result.shape().size());
  for (const Literal &part : parts) {
    copy(blockAt(part), blockAt(result, corner), part.shape());
    corner[axis] += part.shape()[axis];
  }
  return result;
}

Literal dequantize(ArrayRef<Literal> operands, Type type) {
  std::vector<float> values = operands[1].values<float>();
  for (auto [value, stored, zero] :
       llvm::zip(values, operands[0].values<int32_t>(),
                 operands[2].values<int32_t>()))
    value *= float(int64_t(stored) - zero);
  return Literal::from(type, operands[0].shape(), values);
}

Literal unpack(UnpackOp op, ArrayRef<Literal> operands, Literal result) {
  constexpr int64_t width = UnpackOp::width;
  std::vector<uint32_t> words = operands[0].values<uint32_t>();
  std::vector<float> scales = operands[1].values<float>(),
                     zeros = operands[2].values<float>(),
                     line(result.shape()[1]);
  ArrayRef<float> levels = op.getLevels().value_or(ArrayRef<float>());
  auto bits = int64_t(op.getBits()), block = int64_t(op.getBlock());
  for (int64_t row = 0; row < result.shape()[0]; ++row) {
    for (auto [column, element] : llvm::enumerate(line)) {
      auto at = [&](const Literal &operand, int64_t step) {
        return (column / width * operand.shape()[1] + step) * width +
               column % width;
      };
      uint32_t word = words[at(operands[0], row * bits / 32)],
               code = word >> (row * bits % 32) & ((1U << bits) - 1);
      size_t own = at(operands[1], row / block);
      element = ((levels.empty() ? float(code) : levels[code]) - zeros[own]) *
                scales[own];
    }
    result.write<float>(row * std::ssize(line), line);
  }
  return result;
}

Type computedType(Type elementType) {
  return elementType.isFloat() ? scalarTypeOf(elementType) : elementType;
}

/// The operations that `values` need beyond what is `known`, in order.
std::vector<Operation *> neededFor(ValueRange values,
                                   const DenseMap<Value, Literal> &known) {
  llvm::SetVector<Operation *, std::vector<Operation *>> needed;
  auto need = [&](ValueRange operands) {
    for (Value operand : operands)
      if (!known.contains(operand)) {
        assert(operand.getDefiningOp() && "arguments must be bound");
        needed.insert(operand.getDefiningOp());
      }
  };
  need(values);
  for (size_t next = 0; next < needed.size(); ++next)
    need(tensorOperands(needed[next]));
  std::vector<Operation *> order = needed.takeVector();
  // Asking a block that is being built for its order renumbers all of it. Most
  // folds need just a chain, which was found from its end.
  auto needsNext = [](auto pair) {
    auto [user, producer] = pair;
    return llvm::is_contained(user->getOperands(), producer->getResult(0));
  };
  if (llvm::all_of(llvm::zip(order, llvm::drop_begin(order, !order.empty())),
                   needsNext))
    std::ranges::reverse(order);
  else
    llvm::sort(order, [](auto *a, auto *b) { return a->isBeforeInBlock(b); });
  return order;
}

} // namespace

void forEachIndex(ArrayRef<int64_t> shape,
                  function_ref<void(ArrayRef<int64_t>)> body) {
  Extents index(shape.size());
  for (int64_t left = llvm::product_of(shape); left > 0; --left) {
    body(index);
    for (int64_t axis = std::ssize(shape) - 1;
         axis >= 0 && ++index[axis] == shape[axis]; --axis)
      index[axis] = 0;
  }
}

Literal withAxisFirst(const Literal &source, int64_t axis) {
  Strided from = blockAt(source);
  Extents shape(source.shape());
  for (Extents *list : {&from.strides, &shape})
    std::rotate(list->begin(), list->begin() + axis, list->begin() + axis + 1);
  Literal result(source.elementType(), shape);
  copy(from, blockAt(result), shape);
  return result;
}

Error resolveIndex(int64_t &index, int64_t extent, bool isFromFront) {
  if (index < (isFromFront ? 0 : -extent) || index >= extent)
    return makeError("index {} is out of range for an axis of extent {}", index,
                     extent);
  index += index < 0 ? extent : 0;
  return Error::success();
}

SymInt bindDimensions(const SymInt &value, const DimensionSizes &sizes) {
  return value.substitute([&](const Atom &symbol) -> std::optional<SymInt> {
    auto found = sizes.find(symbol.name);
    if (symbol.kind != Atom::Kind::Dimension || found == sizes.end())
      return std::nullopt;
    return found->second;
  });
}

Extents Evaluator::resolve(ArrayRef<SymInt> shape) const {
  return llvm::map_to_vector<4>(shape, [&](const SymInt &extent) {
    return extent.evaluate(
        [&](const Atom &symbol) { return sizes.at(symbol.name); });
  });
}

Error Evaluator::bind(Value value, Literal literal) {
  ArrayRef<SymInt> shape = shapeOf(value);
  for (auto [extent, size] : llvm::zip(shape, literal.shape())) {
    const Atom *symbol = extent.asAtom();
    if (!symbol || symbol->kind != Atom::Kind::Dimension)
      continue;
    if (size < symbol->sizes.min || size > symbol->sizes.max)
      return makeError("dimension '{}' is {}, but must be from {} to {}",
                       symbol->name, size, symbol->sizes.min,
                       symbol->sizes.max);
    sizes.emplace(symbol->name, size);
  }
  if (literal.elementType() != elementTypeOf(value) ||
      literal.shape().size() != shape.size() ||
      literal.shape() != ArrayRef<int64_t>(resolve(shape)))
    return makeError("is {}, but must be {}", toString(literal.tensorType()),
                     toString(typeOf(value)));
  bound[value] = std::move(literal);
  return Error::success();
}

static Literal tally(TallyOp op, const Literal &source) {
  std::vector<double> totals(source.shape().back());
  for (auto [i, value] : llvm::enumerate(source.values<double>()))
    totals[i % totals.size()] += op.getSquares() ? value * value : value;
  return Literal::from(elementTypeOf(op), source.shape().take_back(), totals);
}

Expected<Literal> Evaluator::apply(GraphOp op,
                                   std::vector<Literal> operands) const {
  Type type = elementTypeOf(op->getResult(0));
  if (isa<MovementOp, PadOp, PartOp, GatherOp>(*op)) {
    type = operands[0].elementType();
  } else {
    type = computedType(type);
    if (!isa<MapOp>(*op))
      for (Literal &operand : operands)
        operand = operand.converted(computedType(operand.elementType()));
  }
  Extents shape = resolve(shapeOf(op->getResult(0)));
  auto bindAll = [&](ArrayRef<SymInt> map) {
    return llvm::map_to_vector<4>(
        map, [&](const SymInt &x) { return bindDimensions(x, sizes); });
  };
  return TypeSwitch<Operation *, Expected<Literal>>(op)
      .Case(
          [&](ConstantOp op) { return Literal::fromAttribute(op.getValue()); })
      .Case(
          [&](FillOp op) { return Literal::splat(type, shape, op.getValue()); })
      .Case([&](IotaOp op) {
        SymInt formula = bindAll(op.getFormula()).front();
        std::vector<int64_t> values;
        forEachIndex(shape,
                     [&](auto i) { values.push_back(valueAt(formula, i)); });
        return Literal::from(type, shape, values);
      })
      .Case([&](SizesOp op) {
        return Literal::from(type, shape,
                             ArrayRef(resolve(op.getValues())).vec());
      })
      .Case([&](ReshapeOp) { return operands[0].reshaped(shape); })
      .Case([&](ViewOp op) {
        return view(operands[0], bindAll(op.getMap()), {type, shape});
      })
      .Case([&](StretchOp) { return stretch(operands[0], {type, shape}); })
      .Case([&](ConcatOp op) {
        return concat(operands, int64_t(op.getAxis()), {type, shape});
      })
      .Case([&](PadOp op) {
        Literal result = Literal::splat(type, shape, op.getValue());
        copy(blockAt(operands[0]), blockAt(result, resolve(op.getBefore())),
             operands[0].shape());
        return result;
      })
      .Case([&](GatherOp op) {
        return gather(operands[0], operands[1], bindAll(op.getMap()),
                      int64_t(op.getAxis()), op.getFromFront(), {type, shape});
      })
      .Case([&](MapOp op) {
        return evaluateBody(*op.getBody(), operands, type, shape);
      })
      .Case([&](PartOp op) {
        Literal result(type, shape);
        copy(blockAt(operands[0]),
             blockAt(result, resolve(op.getResultIndex(Index(shape.size())))),
             operands[0].shape());
        return result;
      })
      .Case([&](TallyOp op) { return tally(op, operands[0]); })
      .Case([&](DequantizeOp op) {
        return dequantize(operands, elementTypeOf(op)).converted(type);
      })
      .Case([&](UnpackOp op) { return unpack(op, operands, {type, shape}); })
      .Case([&](WindowedOp op) {
        return evaluateAnchor(op, operands, shape,
                              resolve(op.getWindow().before));
      })
      .Default(
          [&](Operation *) { return evaluateAnchor(op, operands, shape, {}); });
}

void Evaluator::forEachRun(
    Value value, function_ref<void(int64_t, int64_t, int64_t)> body) const {
  Runs runs = runsOf(value);
  Extents known = resolve({runs.first, runs.count, runs.bytes, runs.pitch});
  int64_t first = known[0], count = known[1], bytes = known[2],
          pitch = known[3];
  for (int64_t run = 0; run < count && bytes > 0; ++run)
    body(first + run * pitch, run * bytes, bytes);
}

Literal Evaluator::writtenPartOf(Value value, const char *buffer) const {
  Literal written(elementTypeOf(value),
                  resolve(writtenTypeOf(value).getShape()));
  forEachRun(value, [&](int64_t inBuffer, int64_t inCopy, int64_t bytes) {
    std::copy_n(buffer + inBuffer, bytes, written.data() + inCopy);
  });
  return written;
}

Expected<std::vector<Literal>> Evaluator::evaluate(ValueRange values) {
  std::vector<Operation *> order = neededFor(values, bound);
  DenseMap<Value, unsigned> usesLeft;
  for (Value value : values)
    ++usesLeft[value];
  for (Operation *op : order)
    for (Value operand : tensorOperands(op))
      ++usesLeft[operand];

  DenseMap<Value, Literal> live;
  auto take = [&](ValueRange wanted) {
    std::vector<Literal> taken;
    for (Value value : wanted) {
      taken.push_back(bound.contains(value) ? bound[value] : live[value]);
      if (--usesLeft[value] == 0)
        live.erase(value);
    }
    return taken;
  };
  for (Operation *op : order) {
    KERF_TRY(std::vector<Literal> results, run(op, take(tensorOperands(op))));
    for (auto [value, result] : llvm::zip_equal(tensorResults(op), results))
      live[value] = std::move(result);
  }
  std::vector<Literal> results = take(values);
  for (auto [result, value] : llvm::zip(results, values))
    result = result.converted(elementTypeOf(value));
  return results;
}

Expected<Literal> Evaluator::evaluate(Value value) {
  KERF_TRY(std::vector<Literal> results, evaluate(ValueRange(value)));
  return results.front();
}

} // namespace kerf
