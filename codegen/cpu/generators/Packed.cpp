// Matmuls by a matrix that stays packed. A task is a block of rows times a
// range of panels:
//
//     copy the rows of lhs, rounded to bytes if the matrix allows that
//     for each panel
//       if there are rows for a tile: for each pass over the depth
//         unpack that part of the panel, and multiply each tile by it
//       for each row that is left: multiply by the codes as they stream past
//       finish and store
//
// So one kernel suits both a prompt and a single token.

#include "codegen/cpu/ByteProducts.h"
#include "codegen/cpu/MicroKernel.h"
#include "codegen/cpu/generators/Generators.h"

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

template <typename T> struct PackedChoices {
  T rows, panel; // Of a tile.
  T rowBlock;    // The most tiles of a task.
  T tasks;       // What splitting the columns is to bring their number up to.
  T prefetch;    // How many bytes ahead of the codes in use.

  void forEach(auto visit) {
    visit("rows", rows);
    visit("panel", panel);
    visit("row_block", rowBlock);
    visit("tasks", tasks);
    visit("prefetch", prefetch);
  }
};

constexpr int64_t stripWidth = UnpackOp::width;

/// Null unless `anchor` is a matmul by one. `narrow` may have relabelled it.
UnpackOp matrixOf(Operation *anchor) {
  auto matmul = dyn_cast_if_present<MatmulOp>(anchor);
  return matmul ? beforeNarrowing(matmul.getRhs()).getDefiningOp<UnpackOp>()
                : nullptr;
}

class PackedEmitter {
public:
  PackedEmitter(TaskEmitter &e, const PackedChoices<int64_t> &settings,
                const Target &target)
      : e(e), settings(settings), target(target), matrix(matrixOf(e.anchor)),
        lhs(e.anchor->getOperand(0)), rowCount(shapeOf(lhs)[0]),
        depth(shapeOf(matrix)[0].constantTerm()),
        columnCount(shapeOf(matrix)[1]), chunk(chunkOf(matrix)),
        chunks(shapeOf(matrix.getScales())[1].constantTerm() *
               int64_t(matrix.getBlock()) / chunk),
        wordsInChunk(chunk / matrix.getCodesPerWord()),
        lanes(e.makeLanes(target.lanes(), target.lanes())),
        vectors(settings.panel / lanes.width),
        maxRows(settings.rows * settings.rowBlock) {
    if (ByteProducts::suit(matrix, target))
      bytes.emplace(matrix, target);
  }

  void emit() {
    Span panels = beginTask();
    sums = e.allocate(e.f32, maxRows * settings.panel);
    bytes ? stageBytes() : stageReals();
    e.loop(panels.size, [&](const SymInt &i) {
      SymInt panel = e.assume(panels.first + i, panelCount());
      e.whenLess(0, tiles, [&] {
        bytes ? multiplyTilesOfBytes(panel) : multiplyTilesOfReals(panel);
      });
      e.loop(rows.size - tiledRows(), [&](const SymInt &left) {
        stream(panel, e.assume(tiledRows() + left, maxRows));
      });
      finish(panel);
    });
  }

private:
  SymInt panelCount() const { return ceilDiv(columnCount, settings.panel); }
  SymInt tiledRows() const { return tiles * settings.rows; }

  /// Returns the task's panels. Only the last block has rows beyond its tiles.
  Span beginTask() {
    SymInt allTiles = ceilDiv(rowCount, settings.rows),
           blocks = ceilDiv(allTiles, settings.rowBlock);
    // A thread that has one block more than another must not hold it up.
    SymInt parts = min(ceilDiv(settings.tasks, max(blocks, 1)), panelCount());
    Index task = e.beginTasks({blocks, parts});
    Span own = evenPart(allTiles, blocks, task[0]);
    SymInt first = e.assume(own.first * settings.rows, rowCount);
    rows = {first, e.assume(min(own.size * settings.rows, rowCount - first),
                            maxRows + 1)};
    tiles = provablyLess(rowCount, settings.rows)
                ? 0
                : floorDiv(rows.size, settings.rows);
    return evenPart(panelCount(), parts, task[1]);
  }

  //===- The rows of lhs --------------------------------------------------===//

  /// Copies a row of the block, with zeros to the end of its last chunk.
  void copyRow(const SymInt &row, const Pointer &to) {
    SymInt inAll = e.assume(rows.first + row, rowCount);
    e.vectors(depth, lanes.width, [&](const SymInt &k, const Lanes &these) {
      e.store(e.element(lhs, {inAll, k}, these), to + k, these);
    });
    e.vectors(chunks * chunk - depth, lanes.width,
              [&](const SymInt &k, const Lanes &these) {
                e.store(e.zero(e.f32), to + (depth + k), these);
              });
  }

  /// A cache line more than a row, so that those of a tile differ in their
  /// sets.
  int64_t pitch(int64_t elementBytes) const {
    return int64_t(llvm::alignTo(chunks * chunk, cacheLine)) +
           cacheLine / elementBytes;
  }

  ByteProducts::Row byteRow(const SymInt &row) const {
    return {staged + row * pitch(1), factors + row * 2 * chunks};
  }

  void stageBytes() {
    Pointer reals = e.allocate(e.f32, chunks * chunk);
    staged = e.allocate(e.builder.getI8Type(), maxRows * pitch(1));
    factors = e.allocate(e.f32, maxRows * 2 * chunks);
    e.loop(rows.size, [&](const SymInt &row) {
      copyRow(row, reals);
      bytes->round(e, reals, chunks, byteRow(row));
    });
  }

  /// A row that streams also needs the sum of each chunk, for the zero points.
  /// Its codes are not shifted down, so its elements are scaled instead.
  void stageReals() {
    staged = e.allocate(e.f32, maxRows * pitch(4));
    factors = e.allocate(e.f32, maxRows * chunks);
    table = e.allocate(e.pointerType, maxRows);
    e.loop(rows.size, [&](const SymInt &row) {
      copyRow(row, staged + row * pitch(4));
      e.store(e.address(staged + row * pitch(4)), table + row);
    });
    Lanes all = e.makeLanes(chunk, chunk);
    SmallVector<float> scales;
    for (int64_t k = 0; k < chunk; ++k)
      scales.push_back(std::ldexp(1.0F, -int(bitsLeftIn(k))));
    e.loops({rows.size - tiledRows(), chunks}, [&](const Index &i) {
      SymInt row = tiledRows() + i[0];
      Pointer at = staged + (row * pitch(4) + i[1] * chunk + all.id);
      Real x(e, e.load(at, all));
      e.store(Real(e, emitCombineLanes(e, Combiner::Sum, e.f32, x)) * -1.0,
              factors + (row * chunks + i[1]));
      e.store(x * e.constant(DenseElementsAttr::get(
                      VectorType::get(chunk, e.f32), ArrayRef(scales))),
              at, all);
    });
  }

  //===- The matrix -------------------------------------------------------===//

  /// Of a vector of a panel, in the matrix's operands. A panel that overhangs
  /// repeats the last strip.
  Index indexOf(const SymInt &panel, int64_t vector, const SymInt &step) {
    int64_t column = vector * lanes.width;
    SymInt strip = panel * (settings.panel / stripWidth) + column / stripWidth;
    return {min(strip, shapeOf(matrix.getWords())[0] - 1), step,
            column % stripWidth + lanes.id};
  }

  /// A vector's words of chunk `number`. Starts to fetch later ones.
  Values loadWords(const SymInt &panel, int64_t vector, const SymInt &number) {
    Values words;
    for (int64_t word = 0; word < wordsInChunk; ++word) {
      Index index = indexOf(panel, vector, number * wordsInChunk + word);
      words.push_back(
          e.spread(e.element(matrix.getWords(), index, lanes), lanes.width));
      if (index[2] == lanes.id)
        prefetch(matrix.getWords(), index, settings.prefetch / 4);
    }
    if (Index index = blockIndex(panel, vector, number); index[2] == lanes.id)
      prefetch(matrix.getScales(), index, settings.prefetch / 4 / wordsInChunk);
    return words;
  }

  void prefetch(Value operand, Index index, int64_t elementsAhead) {
    index[2] = 0;
    if (elementsAhead > 0 && findAccess(operand, index))
      e.prefetch(e.pointerTo(operand, index) + elementsAhead);
  }

  Index blockIndex(const SymInt &panel, int64_t vector, const SymInt &number) {
    return indexOf(panel, vector,
                   floorDiv(number, int64_t(matrix.getBlock()) / chunk));
  }

  Value scaleOf(const SymInt &panel, int64_t vector, const SymInt &number) {
    return e.parameter(matrix.getScales(), blockIndex(panel, vector, number),
                       lanes);
  }

  Value zeroOf(const SymInt &panel, int64_t vector, const SymInt &number) {
    return e.parameter(matrix.getZeros(), blockIndex(panel, vector, number),
                       lanes);
  }

  Pointer sumsOf(const SymInt &row, int64_t vector) const {
    return sums + (row * settings.panel + vector * lanes.width + lanes.id);
  }

  //===- Single rows ------------------------------------------------------===//

  /// The vectors take turns, so that their words fit the registers.
  void stream(const SymInt &panel, const SymInt &row) {
    Values totals = e.loop(
        chunks, Values(vectors, e.zero(e.f32, lanes.width)),
        [&](const SymInt &number, ValueRange before) {
          Values after;
          for (int64_t vector = 0; vector < vectors; ++vector) {
            Values words = loadWords(panel, vector, number);
            Value zero = bytes && soleZeroOf(matrix)
                             ? Value()
                             : zeroOf(panel, vector, number);
            Value term = bytes ? streamBytes(row, number, words, zero)
                               : streamReals(row, number, words, zero);
            after.push_back(emitMultiplyAdd(
                e, term, scaleOf(panel, vector, number), before[vector]));
          }
          return after;
        });
    for (auto [vector, total] : llvm::enumerate(totals))
      e.store(total, sumsOf(row, int64_t(vector)), lanes);
  }

  Value streamBytes(const SymInt &row, const SymInt &number,
                    const Values &words, Value zero) {
    Value term;
    for (int64_t plane = 0; plane < bytes->planes; ++plane) {
      Value products = bytes->multiply(
          e, byteRow(row), number, 1, [&](int64_t step, int64_t) {
            return bytes->codesIn(e, words[bytes->wordOf(step)], step, plane);
          })[0];
      term = e.combine<arith::AddFOp>(
          term, bytes->term(e, products, byteRow(row), number, plane, zero));
    }
    return term;
  }

  /// How far up in its word a streamed code of row `k` stays. The last would
  /// reach the sign.
  int64_t bitsLeftIn(int64_t k) {
    int64_t place = k % matrix.getCodesPerWord();
    return matrix.getLevels() || place == matrix.getCodesPerWord() - 1
               ? 0
               : place * int64_t(matrix.getBits());
  }

  /// The level of row `k` of a chunk, times 2 to the `bitsLeft`.
  Value levelOf(const Values &words, int64_t k, int64_t bitsLeft) {
    auto bits = int64_t(matrix.getBits());
    Value word = words[k / matrix.getCodesPerWord()];
    word = e.create<arith::ShRUIOp>(
        word, e.constantLike(word, double(k * bits % 32 - bitsLeft)));
    if (bitsLeft == 0)
      return emitLevel(e, matrix, word);
    Value mask = e.constantLike(word, double(((1 << bits) - 1) << bitsLeft));
    return e.create<arith::SIToFPOp>(widen(e.f32, lanes.width),
                                     e.create<arith::AndIOp>(word, mask));
  }

  Value streamReals(const SymInt &row, const SymInt &number,
                    const Values &words, Value zero) {
    // Enough sums to hide the latency of the FMAs.
    std::array<Value, 4> parts;
    Real negatedSum(e, e.load(factors + (row * chunks + number)));
    parts[0] = e.spread(negatedSum * zero, lanes.width);
    for (int64_t k = 0; k < chunk; ++k) {
      Real x(e, e.load(staged + (row * pitch(4) + number * chunk + k)));
      Value &part = parts[k % parts.size()],
            level = levelOf(words, k, bitsLeftIn(k));
      part = part ? emitMultiplyAdd(e, x, level, part) : x * level;
    }
    return Real(e, parts[0]) + parts[1] + (Real(e, parts[2]) + parts[3]);
  }

  //===- Tiles ------------------------------------------------------------===//

  /// Calls `body` for each pass, whose chunks take half of L1 once unpacked.
  void forEachPass(int64_t bytesOfChunk,
                   function_ref<void(const SymInt &pass, const Span &)> body) {
    int64_t length = passLength(bytesOfChunk);
    e.loop(llvm::divideCeilSigned(chunks, length), [&](const SymInt &pass) {
      body(pass, {pass * length, min(chunks - pass * length, length)});
    });
  }

  int64_t passLength(int64_t bytesOfChunk) const {
    int64_t most = std::max<int64_t>(target.l1Bytes / 2 / bytesOfChunk, 1);
    return llvm::divideCeilSigned(chunks, llvm::divideCeilSigned(chunks, most));
  }

  void multiplyTilesOfReals(const SymInt &panel) {
    int64_t size = chunk * settings.panel;
    Pointer unpacked = e.allocate(e.f32, passLength(4 * size) * size);
    MicroKernel tile{.arithmetic = {e.f32, target},
                     .columns = settings.panel,
                     .rhsStep = settings.panel,
                     .outStep = settings.panel};
    forEachPass(4 * size, [&](const SymInt &pass, const Span &part) {
      e.loop(part.size, [&](const SymInt &i) {
        SymInt number = e.assume(part.first + i, chunks);
        for (int64_t vector = 0; vector < vectors; ++vector) {
          Values words = loadWords(panel, vector, number);
          Value scale = scaleOf(panel, vector, number),
                zero = zeroOf(panel, vector, number);
          for (int64_t k = 0; k < chunk; ++k)
            e.store((Real(e, levelOf(words, k, 0)) - zero) * scale,
                    unpacked + (i * size + k * settings.panel +
                                vector * lanes.width + lanes.id),
                    lanes);
        }
      });
      e.loop(tiles, [&](const SymInt &number) {
        emitMultiply(e, tile, settings.rows, settings.rows,
                     {.table = table + number * settings.rows,
                      .lhsOffset = part.first * chunk,
                      .depth = part.size * chunk,
                      .rhs = unpacked,
                      .out = sums + number * settings.rows * settings.panel,
                      .pass = pass});
      });
    });
  }

  /// A chunk of a panel as tiles of bytes read it: a line of words for each
  /// step of each plane, and then its scales and its zero points.
  struct Unpacked {
    Pointer words, reals;
    int64_t lines, width;

    Pointer codes(const SymInt &chunk, int64_t line,
                  const SymInt &column) const {
      return words + ((chunk * (lines + 2) + line) * width + column);
    }
    Pointer scales(const SymInt &chunk, const SymInt &column) const {
      return reals + ((chunk * (lines + 2) + lines) * width + column);
    }
    Pointer zeros(const SymInt &chunk, const SymInt &column) const {
      return scales(chunk, column) + width;
    }
  };

  SymInt columnOf(int64_t vector) const {
    return vector * lanes.width + lanes.id;
  }

  void multiplyTilesOfBytes(const SymInt &panel) {
    int64_t lines = bytes->steps * bytes->planes,
            size = (lines + 2) * settings.panel;
    Pointer words = e.allocate(e.i32, passLength(4 * size) * size);
    Unpacked unpacked{words, {words.base, e.f32, 0}, lines, settings.panel};
    e.loop(tiledRows(), [&](const SymInt &row) {
      for (int64_t vector = 0; vector < vectors; ++vector)
        e.store(e.zero(e.f32, lanes.width), sumsOf(row, vector), lanes);
    });
    forEachPass(4 * size, [&](const SymInt &, const Span &part) {
      e.loop(part.size, [&](const SymInt &i) {
        unpackBytes(panel, e.assume(part.first + i, chunks), unpacked, i);
      });
      e.loops({tiles, part.size}, [&](const Index &i) {
        for (int64_t plane = 0; plane < bytes->planes; ++plane)
          addToTile(i[0] * settings.rows, part.first + i[1], unpacked, i[1],
                    plane);
      });
    });
  }

  void unpackBytes(const SymInt &panel, const SymInt &number,
                   const Unpacked &to, const SymInt &place) {
    for (int64_t vector = 0; vector < vectors; ++vector) {
      Values words = loadWords(panel, vector, number);
      for (int64_t line = 0; line < to.lines; ++line) {
        int64_t step = line % bytes->steps;
        e.store(bytes->codesIn(e, words[bytes->wordOf(step)], step,
                               line / bytes->steps),
                to.codes(place, line, columnOf(vector)), lanes);
      }
      e.store(scaleOf(panel, vector, number),
              to.scales(place, columnOf(vector)), lanes);
      if (!soleZeroOf(matrix))
        e.store(zeroOf(panel, vector, number),
                to.zeros(place, columnOf(vector)), lanes);
    }
  }

  /// The integer sums have the registers, so those in f32 stay in memory.
  void addToTile(const SymInt &firstRow, const SymInt &number,
                 const Unpacked &from, const SymInt &place, int64_t plane) {
    SmallVector<ByteProducts::Row> tile;
    for (int64_t row = 0; row < settings.rows; ++row)
      tile.push_back(byteRow(firstRow + row));
    Values products = bytes->multiply(
        e, tile, number, vectors, [&](int64_t step, int64_t vector) {
          return e.load(
              from.codes(place, plane * bytes->steps + step, columnOf(vector)),
              lanes);
        });
    for (auto [position, product] : llvm::enumerate(products)) {
      int64_t row = int64_t(position) / vectors,
              vector = int64_t(position) % vectors;
      Value zero = soleZeroOf(matrix)
                       ? Value()
                       : e.load(from.zeros(place, columnOf(vector)), lanes);
      Value term = bytes->term(e, product, tile[row], number, plane, zero),
            scale = e.load(from.scales(place, columnOf(vector)), lanes);
      Pointer sum = sumsOf(firstRow + row, vector);
      e.store(emitMultiplyAdd(e, term, scale, e.load(sum, lanes)), sum, lanes);
    }
  }

  void finish(const SymInt &panel) {
    SymInt first = panel * settings.panel;
    e.loop(rows.size, [&](const SymInt &row) {
      SymInt inAll = e.assume(rows.first + row, rowCount);
      e.vectors(
          {first, settings.panel}, columnCount, lanes.width,
          [&](const SymInt &column, const Lanes &these) {
            e.finish(
                e.load(sums + (row * settings.panel + column - first), these),
                {inAll, column}, these);
          });
    });
  }

  TaskEmitter &e;
  const PackedChoices<int64_t> &settings;
  const Target &target;
  UnpackOp matrix;
  Value lhs;
  SymInt rowCount;
  int64_t depth;
  SymInt columnCount;
  int64_t chunk, chunks, wordsInChunk;
  Lanes lanes;
  int64_t vectors, maxRows;
  std::optional<ByteProducts> bytes;

  // Of this task.
  Span rows;
  SymInt tiles;
  Pointer staged, factors, table, sums;
};

class Packed final : public TaskGenerator<PackedChoices> {
public:
  StringRef name() const override { return "packed"; }

  bool accepts(const Problem &problem) const override {
    UnpackOp matrix = matrixOf(problem.anchor());
    return matrix && chunkOf(matrix) > 0 &&
           matrix.getType().getNumElements() != 0;
  }

  Space choices(const Problem &problem) const override {
    int64_t threads = problem.target.threads;
    Choice tasks = Choice::powersOfTwo(1, threads / 2);
    for (int64_t each : {1, 2, 4, 8, 16})
      if (each * threads > 1)
        tasks.values.push_back(each * threads);
    return {.rows = {2, 3, 4, 5, 6, 8},
            .panel = {stripWidth, 2 * stripWidth, 4 * stripWidth},
            .rowBlock = Choice::powersOfTwo(1, 32),
            .tasks = tasks,
            .prefetch = {0, 1024, 2048, 4096, 8192}};
  }

  bool allows(const Problem &problem, const Settings &settings) const override {
    UnpackOp matrix = matrixOf(problem.anchor());
    const Target &target = problem.target;
    if (ByteProducts::suit(matrix, target))
      return ByteProducts(matrix, target)
          .fits(settings.rows, settings.panel / target.lanes());
    return Arithmetic(Float32Type::get(matrix.getContext()), target)
        .fits(settings.rows, settings.panel);
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    // A task's products must be worth the hand-off, and the copy of its rows. A
    // second one for a thread also breaks the stream of its codes.
    constexpr int64_t minFirstTask = 1 << 16, minFurtherTask = 1 << 21,
                      maxTasksPerThread = 4;
    const Target &target = problem.target;
    Space space = choices(problem);
    int64_t elements =
        matrixOf(problem.anchor()).getType().getNumElements().constantTerm() *
        std::max<int64_t>(shapeOf(problem.anchor()->getResult(0))[0].typical(),
                          1);
    int64_t tasks = std::clamp<int64_t>(
        elements / minFurtherTask,
        std::min<int64_t>(elements / minFirstTask, target.threads),
        maxTasksPerThread * target.threads);
    Settings settings{
        .rows = 6,
        .panel = target.lanes() == stripWidth ? 4 * stripWidth : stripWidth,
        .rowBlock = 8,
        .tasks = space.tasks.atMost(target.threads == 1 ? 1 : tasks),
        .prefetch = 4096};
    while (settings.rows > 2 && !allows(problem, settings))
      --settings.rows;
    return {settings};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    PackedEmitter(e, settings, target).emit();
  }
};

} // namespace

const Generator &packed() { return generatorOf<Packed>(); }

} // namespace kerf::cpu
