// A GPU thread has no vector arithmetic, so a value is printed as one
// expression a lane, and moving lanes about costs no text. Every name is a
// constant, which lets a short expression be written out where it is used.

#include "codegen/cuda/Printer.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Support/IndentedOstream.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kerf::cuda {
namespace {

/// A longer expression gets a name of its own.
constexpr size_t maxInlineLength = 48;
/// The most that one load or store moves.
constexpr int64_t maxAccessBytes = 16;

class Printer {
public:
  explicit Printer(llvm::raw_ostream &stream) : out(stream) {}

  Error print(LLVM::LLVMFuncOp function, ArrayRef<std::string> parameters,
              int64_t threads) {
    Texts declared;
    for (auto [argument, name] :
         llvm::zip_equal(function.getArguments(), parameters)) {
      std::string type = typeName(argument.getType());
      declared.push_back(
          formatText("{}{}{}", type, type.back() == '*' ? "" : " ", name));
      setName(argument, name);
    }
    out << formatText("KERF_KERNEL({}) {}({}) {{\n", threads,
                      function.getName(), llvm::join(declared, ", "));
    printBlock(function.front(), {});
    out << "}\n";
    if (unknown)
      return makeError("internal error; please report it: {} has no CUDA form",
                       unknown->getName());
    return Error::success();
  }

private:
  using Texts = SmallVector<std::string, 4>;

  //===- Values -----------------------------------------------------------===//

  std::string freshName() { return formatText("v{}", names++); }

  static Texts lanesOfVariable(const std::string &name, int64_t width) {
    if (width == 1)
      return {name};
    return llvm::map_to_vector<4>(llvm::seq(width), [&](int64_t lane) {
      return formatText("{}[{}]", name, lane);
    });
  }

  void setName(Value value, const std::string &name) {
    lanes[value] = lanesOfVariable(name, widthOf(value));
    wholes[value] = name;
  }

  static std::string braced(ArrayRef<std::string> texts) {
    return texts.size() == 1 ? texts[0] : "{" + llvm::join(texts, ", ") + "}";
  }

  /// What initialises a variable or a parameter with `value`.
  std::string whole(Value value) {
    return wholes.contains(value) ? wholes[value] : braced(lanes[value]);
  }

  /// A scalar operand stands for all lanes.
  const std::string &laneOf(Value value, int64_t lane) {
    return lanes[value][widthOf(value) == 1 ? 0 : lane];
  }

  std::string declare(Type type, StringRef initial) {
    std::string name = freshName();
    if (initial.starts_with("("))
      initial = initial.drop_front().drop_back();
    out << formatText("const {} {} = {};\n", typeName(type), name, initial);
    return name;
  }

  /// Gives `value` the lanes `texts`, which have no effect.
  void define(Value value, const Texts &texts) {
    Operation *user = value.hasOneUse() ? *value.user_begin() : nullptr;
    if (user && user->getBlock() == value.getParentBlock() &&
        !isa<vector::BroadcastOp, scf::ForOp>(user) &&
        texts[0].size() <= maxInlineLength)
      lanes[value] = texts;
    else if (texts.size() > 1 && llvm::all_equal(texts))
      lanes[value].assign(texts.size(),
                          declare(getElementTypeOrSelf(value), texts[0]));
    else
      setName(value, declare(value.getType(), braced(texts)));
  }

  Texts mapLanes(Value like, function_ref<std::string(int64_t)> text) {
    return llvm::map_to_vector<4>(llvm::seq(widthOf(like)), text);
  }

  /// For operations that only pick lanes.
  void alias(Value value, function_ref<std::string(int64_t)> text) {
    Texts texts = mapLanes(value, text);
    lanes[value] = std::move(texts);
  }

  //===- Memory -----------------------------------------------------------===//

  /// The address of a lane, given that of the first or those of all.
  std::string addressOf(Value pointer, Type element, int64_t lane) {
    if (lane == 0 || widthOf(pointer) > 1)
      return laneOf(pointer, lane);
    return formatText("at<{}>({}, {})", typeName(element), whole(pointer),
                      lane);
  }

  /// The type of the pieces that an access to `value` is made of.
  static Type pieceOf(Value value, std::optional<uint64_t> alignment) {
    Type element = getElementTypeOrSelf(value);
    int64_t bytes = std::min<int64_t>(*alignment, maxAccessBytes);
    return widen(element,
                 std::gcd(widthOf(value), bytes / byteWidthOf(element)));
  }
  static int64_t lanesIn(Type type) {
    return isa<VectorType>(type) ? cast<VectorType>(type).getNumElements() : 1;
  }

  static StringRef loadFor(Value pointer) {
    auto type = cast<LLVM::LLVMPointerType>(getElementTypeOrSelf(pointer));
    if (type.getAddressSpace() == ConstantSpace)
      return "loadConstant";
    return type.getAddressSpace() == GlobalSpace ? "loadFresh" : "load";
  }

  void printLoad(LLVM::LoadOp op) {
    Type piece = pieceOf(op, op.getAlignment());
    Texts loaded;
    while (std::ssize(loaded) < widthOf(op)) {
      std::string from = addressOf(op.getAddr(), getElementTypeOrSelf(piece),
                                   std::ssize(loaded));
      std::string name =
          declare(piece, formatText("{}<{}>({})", loadFor(op.getAddr()),
                                    typeName(piece), from));
      llvm::append_range(loaded, lanesOfVariable(name, lanesIn(piece)));
    }
    lanes[op] = loaded;
  }

  void printStore(LLVM::StoreOp op) {
    Type piece = pieceOf(op.getValue(), op.getAlignment());
    Texts stored = lanes[op.getValue()];
    for (int64_t lane = 0; lane < std::ssize(stored); lane += lanesIn(piece))
      out << formatText(
          "store<{}>({}, {});\n", typeName(piece),
          addressOf(op.getAddr(), getElementTypeOrSelf(piece), lane),
          braced(ArrayRef(stored).slice(lane, lanesIn(piece))));
  }

  void printMaskedLoad(Value result, Value pointer, Value mask) {
    Type element = getElementTypeOrSelf(result);
    alias(result, [&](int64_t lane) {
      return declare(element, formatText("({0} ? {3}<{1}>({2}) : {1}())",
                                         laneOf(mask, lane), typeName(element),
                                         addressOf(pointer, element, lane),
                                         loadFor(pointer)));
    });
  }

  void printMaskedStore(Value value, Value pointer, Value mask) {
    Type element = getElementTypeOrSelf(value);
    for (int64_t lane = 0; lane < widthOf(value); ++lane)
      out << formatText("if ({}) store<{}>({}, {});\n", laneOf(mask, lane),
                        typeName(element), addressOf(pointer, element, lane),
                        laneOf(value, lane));
  }

  //===- Control ----------------------------------------------------------===//

  /// Declares a variable for each result of `op`.
  Texts declareResults(Operation *op, ValueRange initial) {
    Texts variables;
    for (OpResult result : op->getResults()) {
      variables.push_back(freshName());
      out << typeName(result.getType()) << ' ' << variables.back();
      if (!initial.empty())
        out << " = " << whole(initial[result.getResultNumber()]);
      out << ";\n";
      setName(result, variables.back());
    }
    return variables;
  }

  void printLoop(scf::ForOp op) {
    Texts carried = declareResults(op, op.getInitArgs());
    std::string counter = formatText("n{}", names++);
    setName(op.getInductionVar(), counter);
    // A pipeline gains nothing from copies of its step, and must fetch them
    // all.
    if (!op.getBody()->getOps<BarrierOp>().empty())
      out << "#pragma unroll 1\n";
    out << formatText("for ({0} {1} = 0; {1} < {2}; ++{1}) {{\n",
                      typeName(op.getInductionVar().getType()), counter,
                      whole(op.getUpperBound()));
    printIteration(*op.getBody(), op.getRegionIterArgs(), carried);
  }

  /// `arguments` are the last of `variables`, as they are when the step begins.
  void printIteration(Block &body, ValueRange arguments,
                      ArrayRef<std::string> variables) {
    out.indent();
    for (auto [argument, variable] :
         llvm::zip(arguments, variables.take_back(arguments.size())))
      setName(argument, declare(argument.getType(), variable));
    out.unindent();
    printBlock(body, variables);
    out << "}\n";
  }

  /// Its second region only passes the values on.
  void printRepeat(scf::WhileOp op) {
    Texts carried = declareResults(op, op.getInits());
    carried.insert(carried.begin(), freshName());
    out << formatText("for (bool {0} = true; {0};) {{\n", carried.front());
    printIteration(*op.getBeforeBody(), op.getBeforeArguments(), carried);
  }

  void printBranch(scf::IfOp op) {
    Texts results = declareResults(op, {});
    out << formatText("if ({}) {{\n", whole(op.getCondition()));
    printBlock(*op.thenBlock(), results);
    if (!results.empty() || !op.elseBlock()->without_terminator().empty()) {
      out << "} else {\n";
      printBlock(*op.elseBlock(), results);
    }
    out << "}\n";
  }

  /// Assigns what `block` yields to `variables`.
  void printBlock(Block &block, ArrayRef<std::string> variables) {
    out.indent();
    for (Operation &op : block.without_terminator())
      if (!unknown)
        printOperation(&op);
    for (auto [variable, value] :
         llvm::zip(variables, block.back().getOperands()))
      out << formatText("{} = {};\n", variable, whole(value));
    out.unindent();
  }

  void printCall(Operation *op, StringRef callee) {
    std::string call = formatText(
        "{}({})", callee,
        llvm::join(llvm::map_range(op->getOperands(),
                                   [&](Value v) { return whole(v); }),
                   ", "));
    if (op->getNumResults() > 0)
      setName(op->getResult(0), declare(op->getResult(0).getType(), call));
    else
      out << call << ";\n";
  }

  void printElementwise(Operation *op) {
    Texts texts = mapLanes(op->getResult(0), [&](int64_t lane) {
      return expressionFor(
          op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
            return laneOf(operand, lane);
          }));
    });
    if (texts[0].empty())
      unknown = op;
    define(op->getResult(0), texts);
  }

  void printOperation(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case([&](arith::ConstantOp op) {
          auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
          alias(op, [&](int64_t lane) {
            return literalText(
                dense ? cast<TypedAttr>(dense.getValues<Attribute>()[lane])
                      : op.getValue());
          });
        })
        .Case([&](vector::BroadcastOp op) {
          alias(op, [&](int64_t) { return whole(op.getSource()); });
        })
        .Case([&](vector::FromElementsOp op) {
          alias(op,
                [&](int64_t lane) { return whole(op.getElements()[lane]); });
        })
        .Case([&](vector::ExtractOp op) {
          alias(op, [&](int64_t) {
            return laneOf(op.getSource(), op.getStaticPosition()[0]);
          });
        })
        .Case([&](vector::InsertOp op) {
          alias(op, [&](int64_t lane) {
            return lane == op.getStaticPosition()[0]
                       ? whole(op.getValueToStore())
                       : laneOf(op.getDest(), lane);
          });
        })
        .Case([&](vector::ShuffleOp op) { // Both operands are the same.
          alias(op, [&](int64_t lane) {
            return laneOf(op.getV1(), op.getMask()[lane]);
          });
        })
        .Case([&](vector::ReductionOp any) {
          define(any, {"(" + llvm::join(lanes[any.getVector()], " || ") + ")"});
        })
        .Case([&](LLVM::LoadOp op) { printLoad(op); })
        .Case([&](LLVM::StoreOp op) { printStore(op); })
        .Case<LLVM::MaskedLoadOp, LLVM::masked_gather>([&](auto op) {
          printMaskedLoad(op, op->getOperand(0), op.getMask());
        })
        .Case<LLVM::MaskedStoreOp, LLVM::masked_scatter>([&](auto op) {
          printMaskedStore(op.getValue(), op->getOperand(1), op.getMask());
        })
        .Case([&](PreludeCall call) { printCall(op, call.getCallee()); })
        .Case([&](LLVM::CallOp ofLibm) { printCall(op, *ofLibm.getCallee()); })
        .Case([&](scf::ForOp op) { printLoop(op); })
        .Case([&](scf::WhileOp op) { printRepeat(op); })
        .Case([&](scf::IfOp op) { printBranch(op); })
        .Default([&](Operation *op) { printElementwise(op); });
  }

  raw_indented_ostream out;
  DenseMap<Value, Texts> lanes;
  DenseMap<Value, std::string> wholes; // Of the values that are one variable.
  unsigned names = 0;
  Operation *unknown = nullptr;
};

} // namespace

Expected<std::string> printKernel(LLVM::LLVMFuncOp function,
                                  ArrayRef<std::string> parameters,
                                  int64_t threads) {
  IRRewriter rewriter(function.getContext());
  // NVRTC would leave what is pinned where it is.
  function.walk([](LoopLikeOpInterface loop) { moveLoopInvariantCode(loop); });
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isOpTriviallyDead(op))
      op->erase();
  });
  std::string text;
  llvm::raw_string_ostream stream(text);
  KERF_CHECK(Printer(stream).print(function, parameters, threads));
  return text;
}

} // namespace kerf::cuda
