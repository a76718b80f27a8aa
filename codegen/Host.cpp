// The host functions of runtime/Program.h. `measure` sees to all that the
// inputs' shapes decide, and `execute` to the rest, as it comes to it.

#include "codegen/Program.h"
#include "runtime/Program.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

std::string narrowSizeMessage(const SymInt &size) {
  return formatText("kernels that were compiled for smaller typical sizes (see "
                    "--dim) need {} < {}",
                    size, maxNarrowIndex);
}

/// Whether it can be checked before anything runs.
bool isEarly(RequireOp require, func::FuncOp model) {
  return require->getParentOp() == model && !isLate(require.getSizes()[0]) &&
         !isLate(require.getSizes()[1]);
}

Value emitRelation(Emitter &e, RequireOp require) {
  Value lhs = e.integer(require.getSizes()[0]),
        rhs = e.integer(require.getSizes()[1]);
  bool isEquality = require.getRelation() == Relation::Equal;
  return e.create<arith::CmpIOp>(isEquality ? arith::CmpIPredicate::eq
                                            : arith::CmpIPredicate::sle,
                                 lhs, rhs);
}

/// Follows formulas in floating point, to see whether they overflow in
/// integers.
class OverflowWatch {
public:
  explicit OverflowWatch(Emitter &e) : e(e), largest(real(0)) {}

  Value follow(const SymInt &formula) {
    Value sum = real(double(formula.constantTerm()));
    for (const SymInt::Term &term : formula.terms()) {
      Value product = real(double(term.coefficient));
      for (const AtomRef &atom : term.factors)
        product = e.create<arith::MulFOp>(product, follow(atom));
      largest =
          e.create<arith::MaxNumFOp>(largest, e.create<math::AbsFOp>(product));
      sum = e.create<arith::AddFOp>(sum, product);
    }
    return sum;
  }

  Value isSafe() {
    // Beyond any memory, and so far below overflow that terms can be summed.
    constexpr double limit = 0x1p52;
    return e.create<arith::CmpFOp>(arith::CmpFPredicate::OLT, largest,
                                   real(limit));
  }

private:
  Value real(double value) {
    return e.constant(e.builder.getF64FloatAttr(value));
  }

  Value follow(const AtomRef &atom) {
    Value &value = known[atom];
    if (value)
      return value;
    if (atom->isSymbol())
      return value = e.create<arith::SIToFPOp>(largest.getType(),
                                               e.integer(SymInt(atom)));
    Value lhs = follow(atom->lhs), rhs = follow(atom->rhs);
    switch (atom->kind) {
    case Atom::Kind::FloorDiv:
      return value = e.create<arith::DivFOp>(
                 lhs, e.create<arith::MaxNumFOp>(rhs, real(1)));
    case Atom::Kind::Mod:
      return value = rhs;
    case Atom::Kind::Min:
      return value = e.create<arith::MinNumFOp>(lhs, rhs);
    default:
      return value = e.create<arith::MaxNumFOp>(lhs, rhs);
    }
  }

  struct ByForm {
    bool operator()(const AtomRef &a, const AtomRef &b) const {
      return compare(*a, *b) < 0;
    }
  };

  Emitter &e;
  Value largest;
  std::map<AtomRef, Value, ByForm> known;
};

void emitMeasure(ModuleContext &context, func::FuncOp model,
                 const KernelCode &code) {
  Type pointer = LLVM::LLVMPointerType::get(model.getContext());
  Emitter e(context, context.function("measure", pointer, {pointer, pointer}),
            0);
  Pointer sizes{e.argument(1), e.i64, 0};
  OverflowWatch watch(e);
  auto size = [&](const SymInt &formula) {
    watch.follow(formula);
    return e.integer(formula);
  };
  Value scratch = e.integer(ScratchHeaderBytes);
  for (const Launch &launch : code.launches)
    if (!isLate(launch.scratchBytes))
      scratch = e.create<arith::MaxSIOp>(scratch, size(launch.scratchBytes));
  e.store(size(MemoryLayout(model).arenaBytes), sizes + ArenaBytesSlot);
  e.store(scratch, sizes + ScratchBytesSlot);
  int64_t slot = FirstExtentSlot;
  for (Type output : model.getResultTypes())
    for (const SymInt &extent : cast<TensorType>(output).getShape())
      e.store(size(isLate(extent) ? LateExtent : extent), sizes + slot++);

  Value unmet = emitSelect(e, watch.isSafe(), e.create<LLVM::ZeroOp>(pointer),
                           e.text("the model's tensors must fit in memory"));
  Shape checked;
  for (const Launch &launch : code.launches) {
    for (const SymInt &size : launch.narrowSizes) {
      if (isLate(size) || llvm::is_contained(checked, size))
        continue;
      checked.push_back(size);
      if (Value fits = e.holds(Bound{max(size, 0), maxNarrowIndex}))
        unmet = emitSelect(e, fits, unmet, e.text(narrowSizeMessage(size)));
    }
  }
  // The first requirement that fails is the cause of any others.
  auto requirements = llvm::to_vector(model.getOps<RequireOp>());
  for (RequireOp require : llvm::reverse(requirements))
    if (isEarly(require, model))
      unmet = emitSelect(e, emitRelation(e, require), unmet,
                         e.text(require.getMessage()));
  e.create<LLVM::ReturnOp>(unmet);
}

/// After a failure the runtime's functions do nothing, so there is no way out
/// but the end.
class ExecuteEmitter : Emitter {
public:
  ExecuteEmitter(ModuleContext &context, func::FuncOp model,
                 const KernelCode &code)
      : Emitter(context, declare(context), Dimensions), model(model),
        code(code), weights(model), memory(model) {
    int64_t most = KERF_MAX_RANK;
    for (auto [position, kernel] : llvm::enumerate(kernelsOf(model))) {
      positions[kernel] = int64_t(position);
      most = std::max<int64_t>(most, kernel.getNumOperands() + 1);
    }
    list = create<LLVM::AllocaOp>(pointerType, i64, integer(most));
  }

  void emit() {
    for (auto [position, output] : llvm::enumerate(emitCall(model, {}))) {
      if (!isLate(typeOf(output)))
        continue;
      for (auto [axis, extent] : llvm::enumerate(shapeOf(output)))
        store(integer(extent), {list, i64, int64_t(axis)});
      call("kerfDeliver", {integer(position), bufferOf(output), list});
    }
    create<LLVM::ReturnOp>(ValueRange());
  }

private:
  enum Argument : uint8_t { Context, Tensors, Dimensions, Arena, Weights };

  static LLVM::LLVMFuncOp declare(ModuleContext &context) {
    Type pointer = LLVM::LLVMPointerType::get(context.module.getContext());
    return context.function("execute", {}, SmallVector<Type>(5, pointer));
  }

  Value call(StringRef name, Values arguments, Type result = {}) {
    arguments.insert(arguments.begin(), argument(Context));
    LLVM::LLVMFuncOp function = context.function(
        name, result, llvm::to_vector(ValueRange(arguments).getTypes()));
    return create<LLVM::CallOp>(function, arguments).getResult();
  }

  void require(Value holds, StringRef message, Value found) {
    if (holds)
      call("kerfRequire",
           {create<arith::ExtUIOp>(i64, holds), text(message), found});
  }

  //===- Memory -----------------------------------------------------------===//

  /// Where `value` is. If its size is late, that has room for `bytes`.
  Value bufferOf(Value value, Value bytes = {}) {
    Type byte = builder.getI8Type();
    if (Value given = callers.lookup(value))
      return bufferOf(given);
    if (auto input = dyn_cast<BlockArgument>(value))
      return load({argument(Tensors), pointerType, input.getArgNumber()});
    if (auto *weight = weights.offsets.find(value);
        weight != weights.offsets.end())
      return address({argument(Weights), byte, weight->second});
    if (auto alias = value.getDefiningOp<ReshapeOp>())
      return bufferOf(alias.getSource());
    if (std::optional<Place> place = memory.placeOf(value))
      return place->slot
                 ? call("kerfAcquire",
                        {integer(*place->slot), bytes ? bytes : integer(0)},
                        pointerType)
                 : address({argument(Arena), byte, place->offset});
    OperandRange outputs = model.front().getTerminator()->getOperands();
    return load({argument(Tensors), pointerType,
                 model.getNumArguments() +
                     (llvm::find(outputs, value) - outputs.begin())});
  }

  /// Negative if it overflows, which no slot can have.
  Value bytesOf(Value tensor) {
    if (!isLate(typeOf(tensor)))
      return integer(typeOf(tensor).getByteSize());
    Value bytes = integer(byteWidthOf(elementTypeOf(tensor)));
    for (const SymInt &extent : shapeOf(tensor))
      bytes = call("kerfMultiply", {bytes, integer(extent)}, i64);
    return bytes;
  }

  void setDimension(const SymInt &symbol, Value size) {
    store(size, {dimensionArray(), i64,
                 llvm::find(context.dimensions, symbol) -
                     context.dimensions.begin()});
  }

  /// Copies `sources` to `targets`, whose extents among `defines` follow suit.
  void assign(ValueRange targets, ValueRange sources,
              ArrayRef<SymInt> defines) {
    for (auto [target, source] : llvm::zip(targets, sources)) {
      Value bytes = bytesOf(source);
      call("kerfCopy", {bufferOf(target, bytes), bufferOf(source), bytes});
    }
    // All of these are still in terms of the old sizes.
    SmallVector<std::pair<SymInt, Value>> changes;
    for (auto [target, source] : llvm::zip(targets, sources))
      for (auto [extent, size] : llvm::zip(shapeOf(target), shapeOf(source)))
        if (llvm::is_contained(defines, extent))
          changes.emplace_back(extent, integer(size));
    for (const auto &[symbol, size] : changes) {
      require(holds(Bound{bind(size, INT64_MAX), maxLateSize + 1}),
              formatText("an extent that depends on data must be at most {}",
                         maxLateSize),
              size);
      setDimension(symbol, size);
    }
    forgetDimensions();
  }

  //===- Operations -------------------------------------------------------===//

  /// Returns the function's results.
  ValueRange emitCall(func::FuncOp function, ValueRange arguments) {
    for (auto [parameter, given] :
         llvm::zip(function.getArguments(), arguments))
      callers[parameter] = given;
    for (Operation &op : function.front())
      TypeSwitch<Operation *>(&op)
          .Case<KernelOp, RequireOp, SizeOp, BranchOp, LoopOp>(
              [&](auto op) { emit(op); });
    return function.front().getTerminator()->getOperands();
  }

  /// Sees to what the code of that number needs, and returns its tasks.
  Value prepare(size_t number) {
    const Launch &launch = code.launches[number];
    for (const SymInt &size : launch.narrowSizes)
      if (isLate(size))
        require(holds(Bound{max(size, 0), maxNarrowIndex}),
                narrowSizeMessage(size), integer(size));
    if (isLate(launch.scratchBytes))
      call("kerfReserveScratch", {integer(launch.scratchBytes)});
    return integer(launch.tasks);
  }

  void emit(KernelOp kernel) {
    size_t own = code.distinct.numbers[positions[kernel]];
    Value number = integer(own), tasks = prepare(own);
    for (const KernelCode::Version &version : code.versions) {
      size_t other = version.numbers[positions[kernel]];
      Value applies = holds(version.applies);
      applies = applies ? applies : constant(builder.getBoolAttr(true));
      number = emitSelect(*this, applies, integer(other), number);
      tasks = emitSelect(*this, applies, prepare(other), tasks);
    }
    Value bytes = bytesOf(kernel);
    SmallVector<Value> tensors = tensorsOf(kernel);
    for (auto [position, tensor] : llvm::enumerate(tensors))
      store(bufferOf(tensor, tensor == kernel ? bytes : Value()),
            {list, pointerType, int64_t(position)});
    call("kerfLaunch", {integer(positions[kernel]), number, tasks, list,
                        integer(std::ssize(tensors)), bytes});
  }

  void emit(RequireOp op) {
    if (!isEarly(op, model))
      require(emitRelation(*this, op), op.getMessage(),
              integer(op.getSizes()[0]));
  }

  void emit(SizeOp op) {
    const SymInt &symbol = op.getDefines()[0];
    auto [least, most] = symbol.range();
    Value size = call("kerfRead", {bufferOf(op.getSource())}, i64);
    Value fits = create<arith::CmpIOp>(
        arith::CmpIPredicate::ule, create<arith::SubIOp>(size, integer(least)),
        integer(most - least));
    require(fits,
            formatText("{}: a size must be from {} to {}", placeName(op), least,
                       most),
            size);
    setDimension(symbol, size);
    forgetDimensions();
  }

  Value isNonZero(const SymInt &value) {
    Value number = integer(value);
    return create<arith::CmpIOp>(arith::CmpIPredicate::ne, number, integer(0));
  }

  void emit(BranchOp op) {
    auto take = [&](StringRef name, bool isFirst) {
      func::FuncOp function = functionNamed(op, name);
      size_t count = function.getNumArguments();
      ValueRange captured = op.getOperands();
      assign(op.getResults(),
             emitCall(function, isFirst ? captured.take_front(count)
                                        : captured.take_back(count)),
             op.getDefines());
      return Values();
    };
    branch(
        isNonZero(op.getCondition()[0]), {},
        [&] { return take(op.getThen(), true); },
        [&] { return take(op.getOtherwise(), false); });
    forgetDimensions();
  }

  /// The body reads the loop's state where the loop's results will be.
  void emit(LoopOp op) {
    size_t carried = op.getCarried();
    ValueRange state = op.getResults().take_front(carried);
    ArrayRef<SymInt> extents = op.getDefines().drop_front();
    Values arguments(state);
    llvm::append_range(arguments, op.getOperands().drop_front(carried));
    Value count = integer(op.getCount()[0]), zero = integer(0);
    assign(state, op.getOperands(), extents);
    setDimension(op.getStep(), zero);

    auto iterate = [&](ValueRange steps) {
      forgetDimensions();
      ValueRange results = emitCall(functionNamed(op, op.getBody()), arguments);
      Value done = create<arith::AddIOp>(steps[0], integer(1));
      for (auto [stack, slice] :
           llvm::drop_begin(llvm::zip(op.getResults(), results), carried)) {
        Value bytes = bytesOf(slice);
        Value begin = bufferOf(stack, create<arith::MulIOp>(done, bytes));
        Value end =
            create<LLVM::GEPOp>(pointerType, builder.getI8Type(), begin,
                                Value(create<arith::MulIOp>(steps[0], bytes)));
        call("kerfCopy", {end, bufferOf(slice), bytes});
      }
      Value proceeds = isNonZero(op.getProceeds()[0]);
      assign(state, results, extents);
      setDimension(op.getStep(), done);
      Value limit = create<arith::MulIOp>(count, call("kerfIsWell", {}, i64));
      return Values{create<arith::AndIOp>(
                        proceeds, create<arith::CmpIOp>(
                                      arith::CmpIPredicate::slt, done, limit)),
                    done};
    };
    branch(
        create<arith::CmpIOp>(arith::CmpIPredicate::slt, zero, count), {},
        [&] { return repeat(zero, iterate), Values(); },
        [] { return Values(); });
    forgetDimensions();
  }

  func::FuncOp model;
  const KernelCode &code;
  WeightLayout weights;
  MemoryLayout memory;
  DenseMap<Operation *, int64_t> positions; // Of the kernels.
  DenseMap<Value, Value> callers;           // What each argument stands for.
  Value list;                               // Of buffers, or of extents.
};

} // namespace

void emitHostFunctions(ModuleContext &context, func::FuncOp model,
                       const KernelCode &code) {
  emitMeasure(context, model, code);
  ExecuteEmitter(context, model, code).emit();
}

} // namespace kerf
