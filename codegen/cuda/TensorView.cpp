#include "codegen/cuda/TensorView.h"

#include "codegen/cuda/BlockEmitter.h"
#include "runtime/cuda/Program.h"

namespace kerf::cuda {

Index View::coordinatesOf(ArrayRef<SymInt> point) const {
  return llvm::map_to_vector<4>(
      axes, [&](const Axis &axis) { return point[axis.source]; });
}

std::optional<View> findView(Value tensor, ArrayRef<SymInt> shape,
                             ArrayRef<size_t> leading,
                             function_ref<Index(const Index &)> indexOf) {
  Index point = coordinatesOf(shape);
  std::optional<Access> access =
      findAccess(tensor, indexOf ? indexOf(point) : point);
  if (!access)
    return std::nullopt;
  SmallVector<size_t> order(leading);
  for (size_t axis : llvm::reverse(llvm::seq(shape.size())))
    if (!llvm::is_contained(leading, axis))
      order.push_back(axis);

  int64_t chunk = chunkOf(elementTypeOf(tensor));
  auto isAligned = [&](const SymInt &elements) {
    bool isUniform = llvm::none_of(point, [&](const SymInt &coordinate) {
      return !coordinate.isConstant() && elements.dependsOn(coordinate);
    });
    return isUniform && mod(elements, chunk) == 0 &&
           provablyLessEqual(0, elements);
  };
  View view{access->input, access->offset};
  for (size_t axis : order) {
    bool isFirst = view.axes.empty(),
         isLeading = view.axes.size() < leading.size();
    std::optional<SymInt> stride = point[axis].isConstant()
                                       ? SymInt(isFirst ? 1 : chunk * isLeading)
                                       : strideOf(access->offset, point[axis]);
    if (stride == 0 && !isLeading)
      continue;
    if (!stride || stride == 0 || (isFirst ? stride != 1 : !isAligned(*stride)))
      return std::nullopt;
    view.offset = view.offset - *stride * point[axis];
    view.axes.push_back(
        {.extent = shape[axis], .stride = *stride, .source = axis});
  }
  bool fits = isAligned(view.offset) && view.axes.size() <= MaxViewRank;
  return fits ? std::optional(view) : std::nullopt;
}

std::optional<View> findWindows(ConvOp conv) {
  // The engine has a byte for each border and each tap, and 3 bits for a step.
  constexpr int64_t maxSpan = 256, maxStep = 8;
  Window window = conv.getWindow();
  Value image = conv->getOperand(0);
  if (window.rank() > 2)
    return std::nullopt;
  // A line is an image of one row.
  Shape shape(shapeOf(image));
  bool isLine = window.rank() == 1;
  if (isLine)
    shape.insert(shape.begin() + 1, 1);
  std::optional<View> view =
      findView(image, shape, {3, 2, 1, 0}, [&](const Index &point) {
        return isLine ? without(point, 1) : point;
      });
  if (!view)
    return std::nullopt;
  for (int64_t i = 0; i < window.rank(); ++i) {
    View::Axis &axis = view->axes[window.rank() - i];
    std::optional<int64_t> before = window.before[i].constant(),
                           after = window.after[i].constant();
    if (!before || !after)
      return std::nullopt;
    axis.step = window.strides[i];
    axis.lower = -*before;
    axis.upper = *after - (window.span(i) - 1);
    // No view is empty, though windows may fit in an empty image's padding.
    bool mayBeAllPadding =
        *before + *after >= window.span(i) && !provablyLess(0, axis.extent);
    if (!llvm::isInt<8>(axis.lower) || !llvm::isInt<8>(axis.upper) ||
        window.span(i) > maxSpan || axis.step > maxStep || mayBeAllPadding)
      return std::nullopt;
  }
  return view;
}

void emitViewDescriber(ModuleContext &host, StringRef name,
                       ArrayRef<View> views) {
  Type pointer = LLVM::LLVMPointerType::get(host.module.getContext());
  Emitter e(host, host.function(name, {}, {pointer, pointer}),
            /*dimensionsAt=*/0U);
  constexpr int64_t wordsPerView = sizeof(TensorView) / sizeof(int64_t);
  for (auto [number, view] : llvm::enumerate(views)) {
    int64_t bytes = byteWidthOf(elementTypeOf(view.input));
    Shape words{int64_t(view.input.getArgNumber()), view.offset * bytes,
                std::ssize(view.axes), view.pixels};
    for (const View::Axis &axis : view.axes)
      words.append({axis.extent, axis.stride * bytes, axis.box, axis.step,
                    axis.lower, axis.upper});
    Pointer start{e.argument(1), e.i64, int64_t(number) * wordsPerView};
    for (auto [position, word] : llvm::enumerate(words))
      e.store(e.integer(word), start + int64_t(position));
  }
  e.create<LLVM::ReturnOp>(ValueRange());
}

} // namespace kerf::cuda
