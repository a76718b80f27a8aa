// Attention for a few queries, as in decoding with a cache. A copy of the keys
// and the values would cost more than all the arithmetic, so a task reads them
// where they are, once for all the heads that share them:
//
//     for each query
//       for each key, and each *bundle* of a few heads: scores = queries . key
//       for each bundle
//         scale, mask and exponentiate its scores
//         sums = scores * values
//
// A task may take only a part of the keys. The last to finish then weighs all
// parts by their largest scores. It may also take all heads, which lie side by
// side in a session's cache, and so read one stretch of memory.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/Scores.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/ParallelLoops.h"
#include "codegen/emit/Sums.h"
#include "ir/TypicalSizes.h"

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

template <typename T> struct DecodingChoices {
  T lanes;    // Of the values' sums.
  T keys;     // Of a task, at most; 0 for all.
  T allHeads; // Whether a task takes them, or one group that shares its keys.

  void forEach(auto visit) {
    visit("lanes", lanes);
    visit("keys", keys);
    visit("all_heads", allHeads);
  }
};

/// The heads whose sums are in registers at once.
constexpr int64_t maxHeadsAtOnce = 4;

int64_t headCountOf(AttentionOp op) {
  ArrayRef<SymInt> shape = shapeOf(op);
  return shape.size() > 2 ? shape.end()[-3].constant().value_or(1) : 1;
}

/// How many neighbouring heads of the query read the same keys and values. A
/// model may have repeated those for each, which is then a view.
int64_t headsInGroup(AttentionOp op) {
  ArrayRef<SymInt> shape = shapeOf(op);
  int64_t heads = headCountOf(op);
  auto isShared = [&](Value tensor, int64_t count) {
    Index batch = coordinatesOf(shape.drop_back(2));
    SymInt member = SymInt::index(shape.size(), count);
    batch.back() =
        SymInt::index(shape.size() + 1, heads / count) * count + member;
    Index index = join(op.getKeyBatch(batch),
                       ArrayRef(coordinatesOf(shapeOf(tensor))).take_back(2));
    std::optional<Access> access = findAccess(beforeNarrowing(tensor), index);
    return llvm::none_of(access ? ArrayRef(access->offset) : ArrayRef(index),
                         [&](const SymInt &x) { return x.dependsOn(member); });
  };
  for (int64_t count = heads; count > 1; --count)
    if (heads % count == 0 && isShared(op.getKey(), count) &&
        isShared(op.getValue(), count))
      return count;
  return 1;
}

/// Whether the next head's key is nearer than the same head's next key.
bool headsLieSideBySide(AttentionOp op) {
  Value keys = beforeNarrowing(op.getKey());
  auto offsetOf = [&](int64_t head, int64_t key) -> std::optional<int64_t> {
    Index batch(shapeOf(op).size() - 2, 0);
    batch.back() = head;
    auto access = findAccess(keys, join(op.getKeyBatch(batch), key, 0));
    return access ? std::optional(access->offset.typical()) : std::nullopt;
  };
  int64_t group = headsInGroup(op);
  return group < headCountOf(op) && offsetOf(group, 0) < offsetOf(0, 1);
}

int64_t headsAtOnce(int64_t group) {
  int64_t count = std::min(group, maxHeadsAtOnce);
  while (group % count != 0)
    --count;
  return count;
}

class DecodingEmitter {
public:
  DecodingEmitter(TaskEmitter &e, const DecodingChoices<int64_t> &settings,
                  const Target &target)
      : e(e), op(cast<AttentionOp>(e.anchor)), settings(settings),
        native(target.lanes()),
        taskHeads(settings.allHeads ? headCountOf(op) : headsInGroup(op)),
        heads(headsAtOnce(headsInGroup(op))),
        keyCount(shapeOf(op.getKey()).end()[-2]),
        depth(shapeOf(op.getKey()).back()), width(shapeOf(op).back()),
        partLength(settings.keys ? settings.keys : keyCount),
        parts(settings.keys ? max(ceilDiv(keyCount, settings.keys), 1) : 1),
        pitch(roundUp(width + 2, cacheLine / 4)) {}

  void emit() {
    ArrayRef<SymInt> batch = shapeOf(op).drop_back(2);
    task =
        e.beginTasks(batch.empty() ? Shape{parts, 1}
                                   : join(batch.drop_back(), parts,
                                          floorDiv(batch.back(), taskHeads)));
    firstHead = task.pop_back_val() * taskHeads;
    SymInt part = task.pop_back_val();
    queries = e.allocate(e.f32, taskHeads * depth);
    scores = e.allocate(e.f32, taskHeads * partLength);
    if (settings.keys)
      partials = e.allocateShared(e.f32, numElements(shapeOf(op).drop_back()) *
                                             parts * pitch);
    e.loop(shapeOf(op).end()[-2], [&](const SymInt &query) {
      SymInt first = part * partLength,
             seen = max(visibleKeys(e, {query, 1}) - first, 0);
      Span keys{first, e.assume(min(seen, partLength), partLength + 1)};
      computeScores(query, keys);
      e.loop(taskHeads / heads, [&](const SymInt &bundle) {
        attend(bundle * heads, query, part, keys);
      });
    });
    if (settings.keys)
      e.whenAllHaveArrived([&] {
        e.loops(shapeOf(op).drop_back(),
                [&](const Index &row) { combine(row); });
      });
  }

private:
  /// A part's sums for a row, and then its largest score and its total weight.
  Pointer partialOf(const Index &row, const SymInt &part) {
    return partials +
           (linearize(row, shapeOf(op).drop_back()) * parts + part) * pitch;
  }

  SymInt keyAt(const Span &keys, const SymInt &number) {
    return e.assume(keys.first + number, keyCount);
  }

  /// Of the result, for a `head` among those of the task.
  Index rowOf(const SymInt &head, const SymInt &query) {
    return shapeOf(op).size() == 2 ? Index{query}
                                   : join(task, firstHead + head, query);
  }

  Index keyBatchOf(const SymInt &head) {
    return op.getKeyBatch(ArrayRef(rowOf(head, 0)).drop_back());
  }

  /// For the bundle that starts at `head`, whose scores are there.
  void attend(const SymInt &head, const SymInt &query, const SymInt &part,
              const Span &keys) {
    SmallVector<Index> rows;
    for (int64_t member = 0; member < heads; ++member)
      rows.push_back(rowOf(head + member, query));
    Values scales;
    for (auto [number, row] : llvm::enumerate(rows)) {
      Pointer own = scores + (head + int64_t(number)) * partLength;
      if (!settings.keys) {
        scales.push_back(exponentiateScores(e, own, row, keys.size, native));
        continue;
      }
      auto [largest, total] = exponentiatePart(e, own, row, keys, native);
      e.store(largest, partialOf(row, part) + width);
      e.store(total, partialOf(row, part) + (width + 1));
    }
    e.vectors(
        width, settings.lanes, [&](const SymInt &column, const Lanes &lanes) {
          for (auto [number, row, sum] :
               llvm::enumerate(rows, mixValues(head, keys, column, lanes))) {
            if (settings.keys)
              e.store(sum, partialOf(row, part) + column, lanes);
            else
              e.finish(Real(e, scales[number]) * sum, join(row, column), lanes);
          }
        });
  }

  /// A thread's next task is then likely to read those keys. Fetching them as
  /// this one mixes its values keeps the memory busy.
  bool prefetchesNextPart() const {
    return settings.keys && settings.allHeads && depth == width;
  }

  /// Starts to fetch some `columns` of a key or of a value.
  void prefetch(Value tensor, const Index &batch, SymInt key,
                const Span &columns) {
    tensor = beforeNarrowing(tensor);
    key = min(key, keyCount - 1);
    int64_t line = cacheLine / byteWidthOf(elementTypeOf(tensor)),
            count = std::min(columns.size.constant().value_or(0), 8 * line);
    if (findAccess(tensor, join(batch, key, 0)))
      for (int64_t k = 0; k < count; k += line)
        e.prefetch(e.pointerTo(tensor, join(batch, key, columns.first)) + k);
  }

  void computeScores(const SymInt &query, const Span &keys) {
    e.loop(taskHeads, [&](const SymInt &head) {
      e.vectors(depth, native, [&](const SymInt &k, const Lanes &lanes) {
        e.store(e.element(op.getQuery(), join(rowOf(head, query), k), lanes),
                queries + (head * depth + k), lanes);
      });
    });
    int64_t vector = mod(depth, 2 * native) == 0 ? 2 * native : native,
            bundles = taskHeads / heads;
    Value zero = e.zero(e.f32, vector);
    e.loops({keys.size, bundles}, [&](const Index &i) {
      constexpr int64_t keysAhead = 16;
      SymInt key = keyAt(keys, i[0]), head = i[1] * heads;
      Index batch = keyBatchOf(head);
      if (!prefetchesNextPart())
        prefetch(op.getKey(), batch, key + keysAhead, {0, depth});
      prefetch(op.getValue(), batch, key, {0, width});
      auto step = [&](const SymInt &k, const Lanes &lanes, ValueRange before) {
        Value element = e.element(op.getKey(), join(batch, key, k), lanes);
        Values sums = before;
        for (auto [row, sum] : llvm::enumerate(sums)) {
          Value more = emitMultiplyAdd(
              e, e.load(queries + ((head + int64_t(row)) * depth + k), lanes),
              element, sum);
          Value mask =
              lanes.width == vector ? lanes.mask : e.firstLanes(vector, 1);
          sum = mask ? emitSelect(e, mask, more, sum) : more;
        }
        return sums;
      };
      Values sums(heads, zero);
      constexpr int64_t maxUnrolled = 16;
      if (depth.isConstant() && mod(depth, vector) == 0 &&
          depth.constantTerm() <= maxUnrolled * vector) {
        Lanes lanes = e.makeLanes(vector, vector);
        for (int64_t k = 0; k < depth.constantTerm(); k += vector)
          sums = step(k + lanes.id, lanes, sums);
      } else {
        sums = e.vectors(depth, vector, sums, step);
      }
      for (auto [row, sum] : llvm::enumerate(sums))
        e.store(emitCombineLanes(e, Combiner::Sum, e.f32, sum),
                scores + ((head + int64_t(row)) * partLength + i[0]));
    });
  }

  /// For each head, the sums of some columns of the values, by its weights.
  Values mixValues(const SymInt &head, const Span &keys, const SymInt &column,
                   const Lanes &lanes) {
    Values zeros(heads, e.zero(e.f32, lanes.width));
    auto sumOf = [&](const Span &run) {
      return e.loop(run.size, zeros, [&](const SymInt &i, ValueRange before) {
        SymInt number = run.first + i;
        Value value = e.element(
            op.getValue(), join(keyBatchOf(head), keyAt(keys, number), column),
            lanes);
        if (prefetchesNextPart())
          prefetch(op.getKey(), keyBatchOf(head),
                   keys.first + number + partLength,
                   {column - lanes.id, lanes.width});
        Values sums = before;
        for (auto [row, sum] : llvm::enumerate(sums))
          sum = emitMultiplyAdd(
              e, e.load(scores + ((head + int64_t(row)) * partLength + number)),
              value, sum);
        return sums;
      });
    };
    if (provablyLessEqual(partLength, maxSerialTerms))
      return sumOf({0, keys.size});
    Values totals =
        e.loop(ceilDiv(keys.size, maxSerialTerms),
               Values(heads, emptyTotal(e, zeros[0])),
               [&](const SymInt &run, ValueRange before) {
                 SymInt first = run * maxSerialTerms;
                 Values sums =
                     sumOf({first, min(keys.size - first, maxSerialTerms)});
                 for (auto [sum, total] : llvm::zip(sums, before))
                   sum = addToTotal(e, total, sum);
                 return sums;
               });
    for (Value &total : totals)
      total = roundTotal(e, total);
    return totals;
  }

  /// Each part's largest score gives way to its weight.
  void combine(const Index &row) {
    auto largestOf = [&](const Index &part) {
      return e.load(partialOf(row, part[0]) + width);
    };
    Real largest(e,
                 emitReduction(e, Combiner::Max, e.f32, parts, {}, largestOf));
    if (op.getMaskable())
      largest = unlessAllMasked(largest);
    Value isVoid = op.getSafe() ? (largest - largest).isNaN() : Value();
    Real total(
        e, emitReduction(
               e, Combiner::Sum, e.f32, parts, {}, [&](const Index &part) {
                 Real weight = (Real(e, largestOf(part)) - largest).exp();
                 e.store(weight, partialOf(row, part[0]) + width);
                 return weight * e.load(partialOf(row, part[0]) + (width + 1));
               }));
    Real scale = atLeastOne(total).reciprocal();
    e.vectors(width, 4 * native, [&](const SymInt &column, const Lanes &lanes) {
      Value sum =
          scale * emitSum(e, e.f32, parts, lanes.width,
                          [&](const Index &part, Value before) {
                            return emitMultiplyAdd(
                                e, largestOf(part),
                                e.load(partialOf(row, part[0]) + column, lanes),
                                before);
                          });
      // With no keys at all, nothing has a weight.
      Value isEmpty = e.holds(Bound{keyCount, 1});
      if (!provablyLess(0, keyCount))
        sum = isEmpty ? emitSelect(e, isEmpty, e.constantLike(sum, 0), sum)
                      : e.constantLike(sum, 0);
      e.finish(isVoid ? emitSelect(e, isVoid, e.constantLike(sum, 0), sum)
                      : sum,
               join(row, column), lanes);
    });
  }

  TaskEmitter &e;
  AttentionOp op;
  const DecodingChoices<int64_t> &settings;
  int64_t native, taskHeads, heads;
  SymInt keyCount, depth, width, partLength, parts, pitch;

  // Of this task.
  Index task; // Its batch, less the heads.
  SymInt firstHead;
  Pointer queries, scores, partials;
};

class Decoding final : public TaskGenerator<DecodingChoices> {
public:
  StringRef name() const override { return "decoding"; }

  static SymInt queriesOf(const Problem &problem) {
    return shapeOf(problem.anchor()->getResult(0)).end()[-2];
  }

  bool accepts(const Problem &problem) const override {
    auto op = dyn_cast_if_present<AttentionOp>(problem.anchor());
    auto liesAlongDepth = [](Value tensor) {
      Index index = coordinatesOf(shapeOf(tensor));
      return !index.back().isConstant() &&
             loadsAreDense(tensor, index, index.back());
    };
    return op && !op.getDropout() && scalarTypeOf(elementTypeOf(op)).isF32() &&
           queriesOf(problem).typical() <= maxStepLength &&
           liesAlongDepth(op.getKey()) && liesAlongDepth(op.getValue());
  }

  /// Queries that are only typically few may yet come in numbers.
  bool isPreferred(const Problem &problem) const override {
    return provablyLessEqual(queriesOf(problem), maxStepLength);
  }

  Space choices(const Problem &problem) const override {
    int64_t native = problem.target.lanes();
    return {Choice::powersOfTwo(native, 8 * native),
            {0, 16, 32, 64, 128, 256},
            {0, 1}};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    // Groups for each thread, so that one more or less hardly matters.
    constexpr int64_t plenty = 4, partLength = 64;
    auto op = cast<AttentionOp>(problem.anchor());
    const Target &target = problem.target;
    int64_t group = headsInGroup(op),
            groups = numElements(shapeOf(op).drop_back(2)).typical() / group;
    Choice lanes = choices(problem).lanes;
    int64_t room = (target.vectorRegisters - 4) / headsAtOnce(group);
    bool allHeads = headsLieSideBySide(op),
         splits =
             (allHeads ||
              (target.threads > 1 && groups < plenty * target.threads)) &&
             !provablyLessEqual(shapeOf(op.getKey()).end()[-2], partLength);
    return {{.lanes = std::min(lanes.atLeast(shapeOf(op).back().typical()),
                               lanes.atMost(room * target.lanes())),
             .keys = splits ? partLength : 0,
             .allHeads = allHeads && splits}};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    DecodingEmitter(e, settings, target).emit();
  }
};

} // namespace

const Generator &decoding() { return generatorOf<Decoding>(); }

} // namespace kerf::cpu
