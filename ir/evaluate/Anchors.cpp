// The meaning of the operations that combine many elements.

#include "ir/Visit.h"
#include "ir/Winograd.h"
#include "ir/evaluate/Evaluator.h"

#include "llvm/Support/ThreadPool.h"

#include <cmath>
#include <numeric>

namespace kerf {
namespace {

using Extents = SmallVector<int64_t, 4>;
using Reals = std::vector<double>;

/// All that an anchor's result depends on, but for its attributes.
struct Given {
  ArrayRef<Literal> operands;
  ArrayRef<int64_t> shape;  // Of the result.
  ArrayRef<int64_t> before; // A window's padding.

  const Literal &source() const { return operands.front(); }
};

/// Calls `body` with a value of the widest type of `elementType`'s family.
template <typename Body> Literal withWideType(Type elementType, Body &&body) {
  if (elementType.isFloat())
    return body(double());
  return elementType.isUnsignedInteger() ? body(uint64_t()) : body(int64_t());
}

template <typename T> T combine(Combiner combiner, T a, T b) {
  // Integers wrap.
  using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  bool isNaN = std::isnan(double(a));
  switch (combiner) {
  case Combiner::Sum:
    return T(Ring(a) + Ring(b));
  case Combiner::Product:
    return T(Ring(a) * Ring(b));
  case Combiner::Max:
    return a > b || isNaN ? a : b;
  case Combiner::Min:
    return a < b || isNaN ? a : b;
  }
  llvm_unreachable("unknown combiner");
}

template <typename T>
std::vector<T> identities(Combiner combiner, Type type,
                          ArrayRef<int64_t> shape) {
  return Literal::splat(type, shape, identityOf(combiner, type)).values<T>();
}

/// For each element of `shape`, the number of its slice along `axes`.
std::vector<int64_t> sliceNumbers(ArrayRef<int64_t> shape,
                                  ArrayRef<int64_t> axes) {
  std::vector<int64_t> numbers{0};
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    bool isWithinSlices = llvm::is_contained(axes, int64_t(axis));
    std::vector<int64_t> finer(numbers.size() * extent);
    auto next = finer.begin();
    for (int64_t number : numbers)
      for (int64_t i = 0; i < extent; ++i)
        *next++ = isWithinSlices ? number : number * extent + i;
    numbers = std::move(finer);
  }
  return numbers;
}

Literal evaluate(ReduceOp op, const Given &given) {
  const Literal &source = given.source();
  ArrayRef<int64_t> shape = given.shape;
  Type type = source.elementType();
  return withWideType(type, [&]<typename T>(T) {
    Combiner combiner = op.getCombiner();
    std::vector<T> totals = identities<T>(combiner, type, shape);
    if (llvm::is_contained(source.shape(), 0)) // Its other axes may be vast.
      return Literal::from(type, shape, totals);
    // A line at a time, as whole weights come through here.
    ArrayRef<int64_t> lines = source.shape().drop_back(!shape.empty());
    std::vector<T> line(shape.empty() ? 1 : source.shape().back());
    int64_t kept = shape.empty() ? 1 : shape.back();
    for (auto [number, slice] :
         llvm::enumerate(sliceNumbers(lines, op.getAxes()))) {
      source.read<T>(number * line.size(), line);
      for (auto [i, value] : llvm::enumerate(line)) {
        T &total = totals[slice * kept + (kept > 1 ? i : 0)];
        total = combine(combiner, total, value);
      }
    }
    return Literal::from(type, shape, totals);
  });
}

/// Replaces each slice of `source` along `axes` by what `rewrite` makes of it.
Literal rewriteSlices(const Literal &source, ArrayRef<int64_t> axes,
                      function_ref<void(Reals &)> rewrite) {
  Reals values = source.values<double>();
  std::vector<int64_t> numbers = sliceNumbers(source.shape(), axes);
  std::vector<Reals> slices(numbers.empty() ? 0 : numbers.back() + 1);
  for (auto [value, number] : llvm::zip(values, numbers))
    slices[number].push_back(value);
  for (Reals &slice : slices)
    rewrite(slice);
  std::vector<int64_t> taken(slices.size());
  for (auto [value, number] : llvm::zip(values, numbers))
    value = slices[number][taken[number]++];
  return Literal::from(source.elementType(), source.shape(), values);
}

void softmax(Reals &slice, bool log, bool maskable) {
  if (maskable && llvm::count(slice, -INFINITY) == std::ssize(slice))
    return llvm::fill(slice, 0);
  auto top = llvm::max_element(slice);
  // The total less 1, so that its logarithm keeps what is small.
  double largest = *top, rest = 0;
  for (double &value : slice)
    rest += &value == &*top ? std::expm1(value - largest)
                            : std::exp(value - largest);
  for (double &value : slice)
    value = log ? value - largest - std::log1p(rest)
                : std::exp(value - largest) / (1 + rest);
}

Literal evaluate(SoftmaxOp op, const Given &given) {
  return rewriteSlices(given.source(), op.getAxes(), [&](Reals &slice) {
    softmax(slice, op.getLog(), op.getMaskable());
  });
}

void normalize(Reals &slice, bool centered, double epsilon) {
  auto count = double(slice.size());
  double mean = centered ? llvm::sum_of(slice) / count : 0, variance = 0;
  for (double value : slice)
    variance += (value - mean) * (value - mean) / count;
  for (double &value : slice)
    value = (value - mean) / std::sqrt(variance + epsilon);
}

Literal evaluate(NormOp op, const Given &given) {
  return rewriteSlices(given.source(), op.getAxes(), [&](Reals &slice) {
    normalize(slice, op.getCentered(), op.getEpsilon().convertToDouble());
  });
}

/// result += lhs * rhs, for one row of lhs and rows of rhs `stride` apart.
template <typename T>
void accumulateRow(const T *lhs, const T *rhs, T *result, int64_t depth,
                   int64_t columns, int64_t stride) {
  for (int64_t k = 0; k < depth; ++k)
    for (int64_t column = 0; column < columns; ++column)
      result[column] += lhs[k] * rhs[k * stride + column];
}

/// The threads end with the call, so that a process may fork afterwards.
void forEachInParallel(int64_t tasks, int64_t multiplyAdds,
                       function_ref<void(int64_t)> body) {
  constexpr int64_t worthAThread = 1 << 24;
  if (multiplyAdds < worthAThread)
    return void(llvm::for_each(llvm::seq(tasks), body));
  llvm::DefaultThreadPool pool;
  for (int64_t task = 0; task < tasks; ++task)
    pool.async(body, task);
}

Type resultTypeOf(const Literal &factor) {
  Type type = factor.elementType();
  return type.isInteger(8) ? sumTypeOf(type) : type;
}

Literal matmul(const Literal &lhs, const Literal &rhs) {
  // A strip of rhs this wide stays in the cache while a band of rows passes
  // over it.
  constexpr int64_t strip = 256, band = 256;
  int64_t rows = lhs.shape().drop_back().back(), depth = lhs.shape().back();
  int64_t columns = rhs.shape().back();
  int64_t batches = llvm::product_of(lhs.shape().drop_back(2));
  Extents shape(lhs.shape());
  shape.back() = columns;
  Literal result(resultTypeOf(lhs), shape);
  auto multiply = [&]<typename T>(T) {
    std::vector<T> a = lhs.values<T>();
    int64_t strips = llvm::divideCeilSigned(columns, strip),
            bands = llvm::divideCeilSigned(rows, band);
    forEachInParallel(
        batches * bands * strips, rows * depth * columns * batches,
        [&](int64_t task) {
          int64_t batch = task / strips / bands, first = task % strips * strip,
                  firstRow = batch * rows + task / strips % bands * band,
                  endRow = std::min(firstRow + band, (batch + 1) * rows);
          int64_t width = std::min(strip, columns - first);
          std::vector<T> b(depth * width), sums;
          for (int64_t k = 0; k < depth; ++k)
            rhs.read<T>((batch * depth + k) * columns + first,
                        {&b[k * width], size_t(width)});
          for (int64_t row = firstRow; row < endRow; ++row) {
            sums.assign(width, 0);
            accumulateRow(a.data() + row * depth, b.data(), sums.data(), depth,
                          width, width);
            result.write<T>(row * columns + first, sums);
          }
        });
  };
  lhs.elementType().isFloat() ? multiply(double()) : multiply(uint64_t());
  return result;
}

Literal evaluate(MatmulOp, const Given &given) {
  return matmul(given.source(), given.operands[1]);
}

Literal swapLastAxes(const Literal &source) {
  Extents shape(source.shape());
  int64_t rows = shape[shape.size() - 2], columns = shape.back();
  std::swap(shape[shape.size() - 2], shape.back());
  Reals from = source.values<double>(), to(from.size());
  for (int64_t i = 0; i < source.size(); ++i) {
    int64_t within = i % (rows * columns);
    to[i - within + within % columns * rows + within / columns] = from[i];
  }
  return Literal::from(source.elementType(), shape, to);
}

Literal elementwise(const Literal &a, const Literal &b,
                    function_ref<double(double, double)> function) {
  Reals values = a.values<double>();
  for (auto [value, other] : llvm::zip(values, b.values<double>()))
    value = function(value, other);
  return Literal::from(a.elementType(), a.shape(), values);
}

/// Keys or values, with each head repeated for the queries that share it.
Literal withHeadsOf(const Literal &query, const Literal &shared) {
  if (query.shape().drop_back(2) == shared.shape().drop_back(2))
    return shared;
  Extents shape(shared.shape());
  shape.end()[-3] = query.shape().end()[-3];
  Literal repeated(shared.elementType(), shape);
  int64_t head = llvm::product_of(shared.shape().take_back(2)) *
                 byteWidthOf(shared.elementType());
  for (int64_t i = 0; i * head < repeated.byteSize(); ++i)
    std::copy_n(shared.data() +
                    i * shared.shape().end()[-3] / shape.end()[-3] * head,
                head, repeated.data() + i * head);
  return repeated;
}

Expected<Literal> evaluate(AttentionOp op, const Given &given) {
  ArrayRef<Literal> operands = given.operands;
  SmallVector<Literal> arguments{
      matmul(operands[0], swapLastAxes(withHeadsOf(operands[0], operands[1])))};
  llvm::append_range(arguments, operands.drop_front(3));
  KERF_TRY(Literal scores,
           evaluateBody(*op.getBody(), arguments, operands[0].elementType(),
                        arguments.front().shape()));
  int64_t queries = scores.shape().end()[-2], keys = scores.shape().back(),
          rowCount = 0;
  int64_t earlierKeys = op.getCausal() == Causality::Last ? keys - queries : 0;
  Literal weights =
      rewriteSlices(scores, std::ssize(scores.shape()) - 1, [&](Reals &row) {
        int64_t ownKey = rowCount++ % queries + earlierKeys;
        if (op.getCausal())
          std::fill(row.begin() + std::clamp<int64_t>(ownKey + 1, 0, keys),
                    row.end(), -INFINITY);
        softmax(row, /*log=*/false, op.getMaskable());
        if (op.getSafe() && std::isnan(row.front()))
          llvm::fill(row, 0);
      });
  if (op.getDropout())
    weights = elementwise(weights, operands.back(), std::multiplies());
  return matmul(weights, withHeadsOf(operands[0], operands[2]));
}

Literal evaluate(AttentionGradientOp op, const Given &given) {
  ArrayRef<Literal> operands = given.operands;
  const Literal &query = operands[0], &key = operands[1], &value = operands[2],
                &gradient = operands[3], &bias = operands[4],
                &kept = operands[5];
  int64_t last = std::ssize(bias.shape()) - 1, queries = bias.shape()[last - 1],
          keys = bias.shape()[last], rowCount = 0;
  Literal weights = rewriteSlices(
      elementwise(matmul(query, swapLastAxes(key)), bias, std::plus()), last,
      [&](Reals &row) {
        if (op.getCausal())
          std::fill(row.begin() + std::min(rowCount++ % queries + 1, keys),
                    row.end(), -INFINITY);
        softmax(row, /*log=*/false, /*maskable=*/true);
      });
  Literal survivors = elementwise(weights, kept, std::multiplies());
  // The softmax gives each score its own term, less its share of the row's.
  Literal terms = elementwise(survivors, matmul(gradient, swapLastAxes(value)),
                              std::multiplies());
  Literal totals = rewriteSlices(
      terms, last, [](Reals &row) { llvm::fill(row, llvm::sum_of(row)); });
  Literal ofScores = elementwise(
      terms, elementwise(weights, totals, std::multiplies()), std::minus());

  Reals joined;
  Reals parts[] = {matmul(ofScores, key).values<double>(),
                   matmul(swapLastAxes(ofScores), query).values<double>(),
                   matmul(swapLastAxes(survivors), gradient).values<double>()};
  int64_t heads = llvm::product_of(given.shape.drop_back(2));
  for (int64_t head = 0; head < heads; ++head)
    for (ArrayRef<double> part : parts)
      llvm::append_range(
          joined, part.slice(head * part.size() / heads, part.size() / heads));
  return Literal::from(query.elementType(), given.shape, joined);
}

/// Calls `body` with the numbers of an output pixel, a tap, and the input pixel
/// under that tap, which is -1 within the padding.
void slide(const Window &window, ArrayRef<int64_t> before,
           ArrayRef<int64_t> input, ArrayRef<int64_t> output,
           function_ref<void(int64_t, int64_t, int64_t)> body) {
  int64_t pixel = 0;
  forEachIndex(output.drop_back(), [&](ArrayRef<int64_t> point) {
    int64_t tapNumber = 0;
    forEachIndex(window.taps, [&](ArrayRef<int64_t> tap) {
      int64_t source = point[0];
      for (int64_t axis = 0; axis < window.rank() && source >= 0; ++axis) {
        int64_t at = point[axis + 1] * window.strides[axis] +
                     tap[axis] * window.dilations[axis] - before[axis];
        int64_t extent = input[axis + 1];
        source = at >= 0 && at < extent ? source * extent + at : -1;
      }
      body(pixel, tapNumber++, source);
    });
    ++pixel;
  });
}

Literal conv(const Window &window, const Given &given, const Literal &filter) {
  const Literal &source = given.source();
  ArrayRef<int64_t> shape = given.shape;
  ArrayRef<int64_t> channels = filter.shape().take_back(3);
  int64_t inputs = channels[0], groups = channels[1], outputs = channels[2];
  Reals x = source.values<double>(), w = filter.values<double>();
  Reals y(llvm::product_of(shape)), zeros(inputs * groups);
  Extents image(shape);
  image[0] = 1;
  int64_t pixels = llvm::product_of(shape.drop_front().drop_back()),
          inputPixels =
              llvm::product_of(source.shape().drop_front().drop_back());
  auto convolveImage = [&](int64_t number) {
    const double *from = x.data() + number * inputPixels * inputs * groups;
    double *to = y.data() + number * pixels * groups * outputs;
    slide(window, given.before, source.shape(), image,
          [&](int64_t pixel, int64_t tap, int64_t under) {
            const double *row =
                under < 0 ? zeros.data() : from + under * inputs * groups;
            for (int64_t group = 0; group < groups; ++group)
              accumulateRow(row + group * inputs,
                            w.data() +
                                (tap * inputs * groups + group) * outputs,
                            to + (pixel * groups + group) * outputs, inputs,
                            outputs, groups * outputs);
          });
  };
  forEachInParallel(shape[0], shape[0] * pixels * filter.size(), convolveImage);
  return Literal::from(resultTypeOf(source), shape, y);
}

Literal evaluate(ConvOp op, const Given &given) {
  return conv(op.getWindow(), given, given.operands[1]);
}

Literal evaluate(FilterGradientOp op, const Given &given) {
  const Literal &source = given.source(), &gradient = given.operands[1];
  ArrayRef<int64_t> shape = gradient.shape();
  int64_t parts = given.shape[0], outputs = given.shape[1],
          inputs = given.shape.back(), taps = llvm::product_of(op.getTaps()),
          ofGroup = outputs / int64_t(op.getGroups()),
          lineLength = llvm::product_of(shape.drop_front(2).drop_back()),
          bands = llvm::divideCeilSigned(shape[1], op.bandHeight);
  Reals x = source.values<double>(), dy = gradient.values<double>();
  Reals dw(llvm::product_of(given.shape)), zeros(source.shape().back());
  slide(op.getWindow(), op.getBefore(), source.shape(), shape,
        [&](int64_t pixel, int64_t tap, int64_t from) {
          int64_t line = pixel / lineLength,
                  band =
                      line / shape[1] * bands + line % shape[1] / op.bandHeight,
                  part = ((band + 1) * parts - 1) / (shape[0] * bands);
          const double *row =
              from < 0 ? zeros.data() : x.data() + from * zeros.size();
          for (int64_t output = 0; output < outputs; ++output)
            accumulateRow(
                &dy[pixel * outputs + output], row + output / ofGroup * inputs,
                dw.data() + ((part * outputs + output) * taps + tap) * inputs,
                1, inputs, 0);
        });
  return Literal::from(source.elementType(), given.shape, dw);
}

/// The filter whose Winograd transform is `transformed`.
Literal recoverFilter(WinogradOp op, const Literal &transformed) {
  WinogradPlan plan(op.getWindow(), int64_t(op.getOutputs()));
  ArrayRef<int64_t> shape = transformed.shape(), taps = op.getTaps();
  Type type = transformed.elementType();
  int64_t inputs = shape[2] / plan.pieces(), size = inputs * shape[3];
  Reals pieces =
      matmul(Literal::from(type, {plan.taps(), plan.points()},
                           plan.kronecker(&WinogradAxis::recover)),
             transformed.reshaped({plan.points(), shape[2] * shape[3]}))
          .values<double>();
  Reals filter(taps[0] * taps[1] * size);
  auto next = pieces.begin();
  forEachIndex({plan.down.taps, plan.across.taps, plan.pieces()},
               [&](ArrayRef<int64_t> i) {
                 Index tap = plan.tapOf(i[2], {i[0], i[1]});
                 int64_t y = tap[0].constantTerm(), x = tap[1].constantTerm();
                 if (y < taps[0] && x < taps[1])
                   std::copy_n(next, size,
                               filter.begin() + (y * taps[1] + x) * size);
                 next += size;
               });
  return Literal::from(type, {taps[0], taps[1], inputs, 1, shape[3]}, filter);
}

Literal evaluate(WinogradOp op, const Given &given) {
  return conv(op.getWindow(), given, recoverFilter(op, given.operands[1]));
}

Literal evaluate(PoolOp op, const Given &given) {
  const Literal &source = given.source();
  ArrayRef<int64_t> shape = given.shape;
  Type type = source.elementType();
  Combiner combiner = op.getCombiner();
  int64_t channels = shape.back();
  return withWideType(type, [&]<typename T>(T) {
    std::vector<T> x = source.values<T>();
    std::vector<T> y = identities<T>(combiner, type, shape);
    slide(op.getWindow(), given.before, source.shape(), shape,
          [&](int64_t pixel, int64_t, int64_t from) {
            for (int64_t c = 0; c < channels && from >= 0; ++c) {
              T &total = y[pixel * channels + c];
              total = combine(combiner, total, x[from * channels + c]);
            }
          });
    return Literal::from(type, shape, y);
  });
}

/// Calls `body` for each slice of `shape` along `axis`, with a function from a
/// position in the slice, and the axis' extent, to an element's number.
using Locator = function_ref<int64_t(int64_t position, int64_t extent)>;
void forEachSlice(ArrayRef<int64_t> shape, int64_t axis,
                  function_ref<void(Locator)> body) {
  int64_t inner = llvm::product_of(shape.drop_front(axis + 1));
  for (int64_t slice = 0;
       slice < llvm::product_of(shape.take_front(axis)) * inner; ++slice)
    body([&](int64_t position, int64_t extent) {
      return (slice / inner * extent + position) * inner + slice % inner;
    });
}

Literal evaluate(ScanOp op, const Given &given) {
  const Literal &source = given.source();
  int64_t n = source.shape()[op.getAxis()];
  return withWideType(source.elementType(), [&]<typename T>(T) {
    std::vector<T> x = source.values<T>();
    forEachSlice(source.shape(), op.getAxis(), [&](Locator at) {
      for (int64_t i = 1; i < n; ++i)
        x[at(i, n)] = combine(op.getCombiner(), x[at(i - 1, n)], x[at(i, n)]);
    });
    return Literal::from(source.elementType(), source.shape(), x);
  });
}

Literal evaluate(SortOp op, const Given &given) {
  const Literal &source = given.source();
  ArrayRef<int64_t> shape = given.shape;
  int64_t n = source.shape()[op.getAxis()], kept = shape[op.getAxis()];
  return withWideType(source.elementType(), [&]<typename T>(T) {
    std::vector<T> x = source.values<T>();
    std::vector<int64_t> result(llvm::product_of(shape));
    forEachSlice(source.shape(), op.getAxis(), [&](Locator at) {
      Axes order = axisRange(0, n);
      llvm::stable_sort(order, [&](int64_t i, int64_t j) {
        T a = x[at(op.getDescending() ? j : i, n)],
          b = x[at(op.getDescending() ? i : j, n)];
        return a < b || (!std::isnan(double(a)) && std::isnan(double(b)));
      });
      for (int64_t i = 0; i < kept; ++i)
        result[at(i, kept)] = order[i];
    });
    return Literal::from(elementTypeOf(op), shape, result);
  });
}

Expected<Literal> evaluate(ScatterOp op, const Given &given) {
  ArrayRef<Literal> operands = given.operands;
  const Literal &source = operands[0];
  int64_t n = source.shape()[op.getAxis()],
          count = operands[1].shape()[op.getAxis()];
  std::vector<int64_t> indices = operands[1].values<int64_t>();
  for (int64_t &index : indices)
    KERF_CHECK(resolveIndex(index, n));
  return withWideType(source.elementType(), [&]<typename T>(T) {
    std::vector<T> x = source.values<T>(), updates = operands[2].values<T>();
    forEachSlice(source.shape(), op.getAxis(), [&](Locator at) {
      for (int64_t i = 0; i < count; ++i) {
        T &target = x[at(indices[at(i, count)], n)],
          update = updates[at(i, count)];
        target = op.getCombiner() ? combine(*op.getCombiner(), target, update)
                                  : update;
      }
    });
    return Literal::from(source.elementType(), source.shape(), x);
  });
}

Literal evaluate(SuppressOp, const Given &given) {
  const Literal &conflicts = given.operands[1];
  Literal kept = given.source().copy();
  int64_t n = kept.shape().back(), room = 0,
          limit = given.operands[2].values<int64_t>().front();
  for (int64_t i = 0; i < kept.size(); ++i) {
    room = i % n == 0 ? limit : room;
    if (kept.data()[i] && room <= 0)
      kept.data()[i] = 0;
    room -= kept.data()[i];
    for (int64_t later = i % n + 1; later < n && kept.data()[i]; ++later)
      if (conflicts.data()[i * n + later])
        kept.data()[i - i % n + later] = 0;
  }
  return kept;
}

} // namespace

Expected<Literal> evaluateAnchor(Operation *op, ArrayRef<Literal> operands,
                                 ArrayRef<int64_t> shape,
                                 ArrayRef<int64_t> before) {
  std::optional<Expected<Literal>> result;
  visitAnchor(op, [&](auto anchor) {
    result.emplace(evaluate(anchor, Given{operands, shape, before}));
  });
  return std::move(*result);
}

} // namespace kerf
