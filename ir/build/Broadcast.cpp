// Broadcasting. An extent that is known to be 1 is a view's to repeat. One that
// only may be 1 gets a stretch, and so costs a second form of each kernel that
// holds it; most of this file shows that it cannot be.

#include "ir/build/Builder.h"

#include "llvm/ADT/MapVector.h"

namespace kerf {
namespace {

/// Whether `whole` is 1 only if `part` is.
bool includes(const SymInt &whole, const SymInt &part) {
  const Atom *atom = whole.asAtom();
  return whole == part ||
         (atom && atom->kind == Atom::Kind::Broadcast &&
          (includes(atom->lhs, part) || includes(atom->rhs, part)));
}

/// Tries the small sizes of the one `dimension` that both depend on. So a table
/// cut to a length, `min(T, 512)`, never stretches to `T`.
bool neverStretches(const SymInt &extent, const SymInt &other,
                    const Atom &dimension) {
  // Above all that a network's strides bring down to 1.
  constexpr int64_t large = 1024;
  auto [least, typical, most] = dimension.sizes;
  if (least < 0)
    return false;
  for (int64_t size = least; size <= std::min(most, large); ++size) {
    auto sizeOf = [&](const Atom &) { return size; };
    if (extent.evaluate(sizeOf) == 1 && other.evaluate(sizeOf) != 1)
      return false;
  }
  if (most <= large)
    return true;
  auto whenLarge = [&](const SymInt &value) {
    return value.substitute(
        makeAtom(dimension),
        SymInt::dimension(dimension.name, {large, typical, most}));
  };
  return whenLarge(other) == 1 ||
         provablyFails(Relation::Equal, whenLarge(extent), 1);
}

/// Of two extents that must turn out equal, the one to keep.
SymInt simplerOf(const SymInt &a, const SymInt &b) {
  auto rank = [](const SymInt &x) {
    return x.isConstant() ? 0 : x.asAtom() && x.asAtom()->isSymbol() ? 1 : 2;
  };
  return rank(b) < rank(a) ? b : a;
}

SymInt broadcastExtents(GraphBuilder &graph, const SymInt &a, const SymInt &b) {
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  bool aStretches = graph.mayStretch(a, b), bStretches = graph.mayStretch(b, a);
  if (aStretches && bStretches)
    return compare(a, b) < 0 ? broadcast(a, b) : broadcast(b, a);
  return aStretches ? b : bStretches ? a : simplerOf(a, b);
}

/// `value` in the case that none of its dimensions is 0.
SymInt whenNotEmpty(const SymInt &value) {
  return value.substitute([](const Atom &atom) -> std::optional<SymInt> {
    if (atom.kind != Atom::Kind::Dimension || atom.sizes.min != 0)
      return std::nullopt;
    return SymInt::dimension(atom.name,
                             {1, atom.sizes.typical, atom.sizes.max});
  });
}

} // namespace

bool GraphBuilder::mayStretch(const SymInt &extent, const SymInt &other) const {
  if (isAllRigid || other == 1 || includes(extent, other) ||
      provablyFails(Relation::Equal, extent, 1) ||
      provablyEqual(extent, other) ||
      llvm::is_contained(rigid, std::pair(extent, other)))
    return false;
  SmallVector<SymInt> own = dimensionsIn(extent), others = dimensionsIn(other);
  return own.size() != 1 || !(others.empty() || others == own) ||
         !neverStretches(extent, other, *own[0].asAtom());
}

Shape broadcastShapes(GraphBuilder &graph, ArrayRef<SymInt> a,
                      ArrayRef<SymInt> b) {
  if (a.size() < b.size())
    return broadcastShapes(graph, b, a);
  Shape shape(a);
  for (auto [extent, other] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(b))) {
    if (provablyFails(Relation::Stretches, extent, other) &&
        provablyFails(Relation::Stretches, other, extent))
      graph.fail("shapes {} and {} do not broadcast", toString(a), toString(b));
    extent = broadcastExtents(graph, extent, other);
  }
  return shape;
}

Tensor stretch(Tensor source, ArrayRef<SymInt> shape) {
  if (source.shape() == shape || source.graph().failed())
    return source;
  return source.graph().create<StretchOp>(source.type().withShape(shape),
                                          source.value());
}

Tensor broadcastTo(Tensor source, ArrayRef<SymInt> shape) {
  GraphBuilder &graph = source.graph();
  if (source.rank() > std::ssize(shape))
    return graph.fail("{} does not broadcast to {}", toString(source.shape()),
                      toString(shape));
  Shape stretched(source.shape());
  for (auto [from, to] : llvm::zip(stretched, shape.take_back(source.rank()))) {
    if (from == 1)
      continue;
    bool stretches = graph.mayStretch(from, to);
    graph.require(stretches ? Relation::Stretches : Relation::Equal, from, to,
                  "broadcasting");
    from = stretches ? to : from;
  }
  source = stretch(source, stretched);
  return view(source, shape, [&](const Index &index) {
    Index from(ArrayRef(index).take_back(source.rank()));
    for (auto [coordinate, extent] : llvm::zip(from, source.shape()))
      coordinate = extent == 1 ? 0 : coordinate;
    return from;
  });
}

SmallVector<std::pair<SymInt, SymInt>> findRigidExtents(func::FuncOp model) {
  llvm::SmallMapVector<std::pair<Attribute, Attribute>, RequireOp, 8> distinct;
  for (RequireOp op : model.getOps<RequireOp>())
    distinct.try_emplace({op.getRelationAttr(), op.getSizesAttr()}, op);
  SmallVector<std::pair<SymInt, SymInt>> rigid;
  for (RequireOp stretching : llvm::make_second_range(distinct)) {
    const SymInt &extent = stretching.getSizes()[0],
                 &result = stretching.getSizes()[1];
    const Atom *both = result.asAtom();
    if (stretching.getRelation() != Relation::Stretches || !both ||
        both->kind != Atom::Kind::Broadcast ||
        (both->lhs != extent && both->rhs != extent))
      continue;
    SymInt other = both->lhs == extent ? both->rhs : both->lhs;
    auto breaksSomething = [&](function_ref<SymInt(const SymInt &)> suppose) {
      return llvm::any_of(llvm::make_second_range(distinct), [&](RequireOp op) {
        return provablyFails(op.getRelation(),
                             whenNotEmpty(suppose(op.getSizes()[0])),
                             whenNotEmpty(suppose(op.getSizes()[1])));
      });
    };
    auto grows = [&](const SymInt &value) {
      SymInt growth = SymInt::dimension("", {.min = 1});
      return value.substitute(result, extent + growth).substitute(extent, 1);
    };
    auto vanishes = [&](const SymInt &value) {
      return value.substitute(result, 0).substitute(extent, 1).substitute(other,
                                                                          0);
    };
    if (breaksSomething(grows) &&
        (provablyLess(0, other) || breaksSomething(vanishes)))
      rigid.emplace_back(extent, other);
  }
  return rigid;
}

} // namespace kerf
