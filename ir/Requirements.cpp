// Relations between sizes.

#include "ir/Dialect.h"

namespace kerf {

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

LogicalResult RequireOp::verify() {
  return getSizes().size() == 2 ? success() : emitOpError("needs two sizes");
}

LogicalResult RequireOp::canonicalize(RequireOp op, PatternRewriter &rewriter) {
  if (!provablyHolds(op.getRelation(), op.getSizes()[0], op.getSizes()[1]))
    return failure();
  rewriter.eraseOp(op);
  return success();
}

} // namespace kerf
