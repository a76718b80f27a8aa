#include "codegen/host/Host.h"
#include "runtime/Program.h"

namespace kerf {
namespace {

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

} // namespace

std::string int32SizeMessage(const SymInt &size) {
  return formatText("kernels that were compiled for smaller typical sizes (see "
                    "--dim) need {} < {}",
                    size, maxInt32Index);
}

bool isEarly(RequireOp require, func::FuncOp model) {
  return require->getParentOp() == model && !isLate(require.getSizes()[0]) &&
         !isLate(require.getSizes()[1]);
}

Value emitRelation(Emitter &e, RequireOp require) {
  Value lhs = e.integer(require.getSizes()[0]),
        rhs = e.integer(require.getSizes()[1]);
  using enum arith::CmpIPredicate;
  Value holds = e.create<arith::CmpIOp>(
      require.getRelation() == Relation::Ordered ? sle : eq, lhs, rhs);
  if (require.getRelation() != Relation::Stretches)
    return holds;
  return e.create<arith::OrIOp>(holds,
                                e.create<arith::CmpIOp>(eq, lhs, e.integer(1)));
}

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
  MemoryLayout memory(model);
  Value bands = e.integer(0);
  for (const Chain &chain : llvm::make_second_range(memory.chains))
    bands = e.create<arith::MaxSIOp>(bands,
                                     size(MemoryLayout::bandsOf(chain).back()));
  e.store(size(memory.arenaBytes), sizes + ArenaBytesSlot);
  e.store(e.create<arith::AddIOp>(scratch, bands), sizes + ScratchBytesSlot);
  int64_t slot = FirstExtentSlot;
  for (const Port &output : outputsOf(model))
    for (const SymInt &extent : output.shape)
      e.store(size(isLate(extent) ? LateExtent : extent), sizes + slot++);

  Value unmet = emitSelect(e, watch.isSafe(), e.create<LLVM::ZeroOp>(pointer),
                           e.text("the model's tensors must fit in memory"));
  Shape checked;
  for (const Launch &launch : code.launches) {
    for (const SymInt &size : launch.int32Sizes) {
      if (isLate(size) || llvm::is_contained(checked, size))
        continue;
      checked.push_back(size);
      if (Value fits = e.holds(Bound{max(size, 0), maxInt32Index}))
        unmet = emitSelect(e, fits, unmet, e.text(int32SizeMessage(size)));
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

} // namespace kerf
