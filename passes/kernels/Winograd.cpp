#include "passes/Rewriting.h"

#include "ir/Schedule.h"
#include "ir/Winograd.h"

namespace kerf {

#define GEN_PASS_DEF_WINOGRADPASS
#include "passes/Passes.h.inc"

namespace {

void transform(KernelOp kernel, ConvOp conv, int64_t tile) {
  GraphBuilder outside(kernel);
  Tensor filter = relabel(outside(kernel.getOutside(conv.getFilter())),
                          outside.ops.getF32Type());
  SymInt inputs = filter.extent(2), outputs = filter.extent(4);
  int64_t side = tile + 2;
  Tensor matrix = outside.constant(
      Literal::from(filter.elementType(), {side * side, 9},
                    kroneckerSquare(WinogradMatrices::get(tile).filter)));
  Tensor transformed =
      reshape(matmul(matrix, reshape(filter, {9, inputs * outputs})),
              {side, side, inputs, outputs});

  GraphBuilder inside(conv);
  replace(conv, inside.infer<WinogradOp>(conv.getSource(),
                                         addInput(kernel, transformed.value()),
                                         conv.getBefore(), conv.getAfter()));
  conv.erase();
  dropUnusedInputs(kernel);
}

struct WinogradPass : impl::WinogradPassBase<WinogradPass> {
  void runOnOperation() override {
    for (KernelOp kernel : snapshot<KernelOp>(getOperation())) {
      int64_t tile =
          Schedule::of(kernel).value_or(Schedule())[Schedule::winograd];
      if (auto conv = dyn_cast_if_present<ConvOp>(kernel.getAnchor());
          conv && tile)
        transform(kernel, conv, tile);
    }
  }
};

} // namespace
} // namespace kerf
