// Dispatch over the anchors that Ops.td has, checked as Kerf is compiled.

#pragma once

#include "ir/Dialect.h"

namespace kerf {
namespace detail {

template <typename... Ops> void visitAnchorAmong(Operation *op, auto &visitor) {
  auto attempt = [&]<typename Op>(Op typed) {
    if constexpr (Op::template hasTrait<AnchorOp::Trait>())
      if (typed)
        visitor(typed);
  };
  (attempt(dyn_cast<Ops>(op)), ...);
}

} // namespace detail

/// Calls `visitor` with `anchor` as its own class. Unlike a `TypeSwitch`, this
/// does not compile if there is an anchor that the visitor cannot take.
void visitAnchor(Operation *anchor, auto &&visitor) {
  detail::visitAnchorAmong<
#define GET_OP_LIST
#include "ir/Ops.cpp.inc"
      >(anchor, visitor);
}

} // namespace kerf
