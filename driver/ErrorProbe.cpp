#include "driver/ErrorProbe.h"

#include "driver/Call.h"

namespace kerf {

/// Infinite if the shapes differ, or if a NaN or an infinity is in just one.
static double relativeL2Error(const Literal &actual, const Literal &exact) {
  if (actual.shape() != exact.shape())
    return INFINITY;
  double wrong = 0, whole = 0;
  for (auto [x, wanted] :
       llvm::zip(actual.values<double>(), exact.values<double>())) {
    if (std::isfinite(x) && std::isfinite(wanted)) {
      wrong += (x - wanted) * (x - wanted);
      whole += wanted * wanted;
    } else if (x != wanted && !(std::isnan(x) && std::isnan(wanted))) {
      return INFINITY;
    }
  }
  return wrong == 0 ? 0 : std::sqrt(wrong / whole);
}

Expected<std::unique_ptr<Library>> ErrorProbe::loadChanged(
    bool hasBytes,
    function_ref<Error(func::FuncOp, const Quantizing &)> change) {
  Quantizing quantizing;
  if (hasBytes)
    KERF_CHECK(quantizingFor(draft).moveInto(quantizing));
  OwningOpRef<ModuleOp> copy = draft.modules.front().get().clone();
  KERF_CHECK(change(modelIn(*copy), quantizing));
  return loadHere(draft, std::move(copy));
}

Error ErrorProbe::prepare(ArrayRef<std::vector<Format>> all) {
  options = all;
  bool hasBytes = llvm::any_of(options, [](ArrayRef<Format> formats) {
    return llvm::is_contained(formats, Format::Int8);
  });
  return loadChanged(hasBytes,
                     [&](func::FuncOp model, const Quantizing &quantizing) {
                       return addSwitches(model, options, quantizing);
                     })
      .moveInto(probe);
}

std::vector<Literal> ErrorProbe::switchesFor(const Mix &mix) const {
  Type f32 = Float32Type::get(draft.modules.front().get().getContext());
  std::vector<Literal> switches;
  for (auto [formats, format] : llvm::zip(options, mix.formats))
    if (formats.size() > 1)
      switches.emplace_back(
          f32,
          ArrayRef<int64_t>{0, llvm::find(formats, format) - formats.begin()});
  return switches;
}

Expected<std::vector<double>> ErrorProbe::errorsOf(Library &library,
                                                   ArrayRef<Literal> switches,
                                                   ArrayRef<Sample> samples) {
  MLIRContext *context = draft.modules.front().get().getContext();
  std::vector<double> errors;
  for (const Sample &sample : samples) {
    std::vector<Literal> &exact = exactOutputs[&sample];
    if (exact.empty()) {
      Mix none{std::vector(options.size(), Format::F32)};
      KERF_TRY(exact, runOn(*probe, sample, switchesFor(none), context));
    }
    KERF_TRY(std::vector<Literal> outputs,
             runOn(library, sample, switches, context));
    double &worst = errors.emplace_back();
    for (auto [actual, wanted] : llvm::zip(outputs, exact))
      worst = std::max(worst, relativeL2Error(actual, wanted));
  }
  return errors;
}

Expected<std::vector<double>>
ErrorProbe::measure(const Mix &mix, Samples samples, size_t count) {
  ArrayRef<Sample> all = samples == Samples::HeldOut ? draft.samples->heldOut
                                                     : draft.samples->choosing;
  return errorsOf(*probe, switchesFor(mix), all.take_front(count));
}

Expected<std::vector<double>> ErrorProbe::confirm(const Mix &mix) {
  KERF_TRY(std::unique_ptr<Library> library, load(mix));
  if (!library) {
    KERF_TRY(library,
             loadChanged(mix.has(Format::Int8),
                         [&](func::FuncOp model, const Quantizing &quantizing) {
                           return applyMix(model, mix, quantizing);
                         }));
  }
  return errorsOf(*library, {}, draft.samples->heldOut);
}

} // namespace kerf
