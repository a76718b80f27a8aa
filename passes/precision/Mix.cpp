#include "passes/precision/Mix.h"

#include "ir/Decisions.h"
#include "passes/Rewriting.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {

#define GEN_PASS_DEF_LOWERPRECISIONPASS
#include "passes/Passes.h.inc"

Mix Mix::uniform(Format format, ArrayRef<ProductOp> products) {
  Mix mix;
  for (ProductOp product : products)
    mix.formats.push_back(suits(format, product) ? format : Format::F32);
  return mix;
}

std::string Mix::str() const {
  SmallVector<std::string> runs;
  for (ArrayRef<Format> rest = formats; !rest.empty();) {
    Format format = rest.front();
    size_t count =
        rest.take_while([&](Format next) { return next == format; }).size();
    runs.push_back(count > 1 ? formatText("{}*{}", nameOf(format), count)
                             : nameOf(format).str());
    rest = rest.drop_front(count);
  }
  return llvm::join(runs, " ");
}

std::optional<Mix> Mix::parse(StringRef text, ArrayRef<ProductOp> products) {
  Mix mix;
  for (StringRef run : llvm::split(text, ' ')) {
    auto [name, times] = run.split('*');
    std::optional<Format> format = formatNamed(name);
    size_t count = 1;
    if (!format || (!times.empty() && !llvm::to_integer(times, count, 10)) ||
        count > products.size() - mix.formats.size())
      return std::nullopt;
    mix.formats.insert(mix.formats.end(), count, *format);
  }
  bool fits = mix.formats.size() == products.size() &&
              llvm::all_of_zip(mix.formats, products, suits);
  return fits ? std::optional(mix) : std::nullopt;
}

std::string tagOfProduct(size_t number) {
  return formatText("product {}", number);
}

namespace {

/// Replaces each product by what `lower` builds, unless that is null.
Error lowerEach(
    func::FuncOp model, const Quantizing &quantizing,
    function_ref<Tensor(size_t, ProductOp, GraphBuilder &, const ByteOptions &)>
        lower) {
  for (auto [number, product] : llvm::enumerate(lowerableProductsOf(model))) {
    ByteOptions bytes{.wantsSmallPairs = quantizing.wantsSmallPairs};
    if (number < quantizing.calibrations.size() &&
        quantizing.calibrations[number])
      bytes.calibration = &*quantizing.calibrations[number];
    product->setLoc(withTag(product->getLoc(), tagOfProduct(number)));
    GraphBuilder graph(product);
    graph.isAllRigid = true;
    if (Tensor lowered = lower(number, product, graph, bytes))
      replace(product->getResult(0), lowered);
    KERF_CHECK(within(sourceNodeOf(product), graph.takeError()));
  }
  llvm::for_each(functionsOf(model), eraseDeadOperations);
  return Error::success();
}

/// Option number `choice`.
Tensor pickAmong(ArrayRef<Format> options, const SymInt &choice,
                 ProductOp product, GraphBuilder &graph,
                 const ByteOptions &bytes) {
  auto first = [&] {
    return Tensors{multiplyAs(options.front(), product, graph, bytes)};
  };
  auto later = [&] {
    return Tensors{pickAmong(options.drop_front(), max(choice - 1, 0), product,
                             graph, bytes)};
  };
  Tensors picked =
      options.size() == 1 ? first() : branch(graph, choice, later, first);
  return graph.failed() ? Tensor() : picked.front();
}

struct LowerPrecisionPass : impl::LowerPrecisionPassBase<LowerPrecisionPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp model = modelIn(getOperation());
    std::optional<Mix> formats = Mix::parse(mix, lowerableProductsOf(model));
    Error outcome =
        formats ? applyMix(model, *formats, {})
                : makeError("'{}' does not suit the products", mix.getValue());
    if (outcome) {
      model.emitError(llvm::toString(std::move(outcome)));
      signalPassFailure();
    }
  }
};

} // namespace

Error applyMix(func::FuncOp model, const Mix &mix,
               const Quantizing &quantizing) {
  return lowerEach(model, quantizing,
                   [&](size_t number, ProductOp product, GraphBuilder &graph,
                       const ByteOptions &bytes) {
                     Format format = mix.formats[number];
                     return format == Format::F32
                                ? Tensor()
                                : multiplyAs(format, product, graph, bytes);
                   });
}

Error addSwitches(func::FuncOp model, ArrayRef<std::vector<Format>> options,
                  const Quantizing &quantizing) {
  return lowerEach(
      model, quantizing,
      [&](size_t number, ProductOp product, GraphBuilder &graph,
          const ByteOptions &bytes) {
        if (options[number].size() < 2)
          return Tensor();
        std::string name = formatText("#format{}", number);
        SymInt choice =
            SymInt::dimension(name, {0, 0, std::ssize(options[number]) - 1});
        NamedAttribute named(nameAttribute, graph.ops.getStringAttr(name));
        std::ignore = model.insertArgument(
            model.getNumArguments(),
            TensorType::get(graph.ops.getF32Type(), {0, choice}),
            graph.ops.getDictionaryAttr(named), model.getLoc());
        return pickAmong(options[number], choice, product, graph, bytes);
      });
}

} // namespace kerf
