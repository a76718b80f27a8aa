#include "driver/Precision.h"

#include "autotune/model/PrecisionSearch.h"
#include "codegen/cpu/Instructions.h"
#include "codegen/library/Link.h"
#include "driver/Call.h"
#include "driver/Scheduling.h"
#include "passes/precision/Calibrating.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/xxhash.h"

namespace kerf {
namespace {

namespace json = llvm::json;
using Calibrations = std::vector<std::optional<Calibration>>;

/// The same on nearly all machines, so that they all see the same last bits.
Expected<Target> calibratingTarget() {
  std::optional<Target> usual =
      llvm::expectedToOptional(Target::forArch("x86-64-v3"));
  KERF_TRY(Target target, usual && usual->runsHere()
                              ? Expected<Target>(*usual)
                              : Target::forArch("native"));
  target.threads = 4;
  return target;
}

/// Runs the model with each product's lhs as one more output. A product in a
/// branch or a loop gets no calibration, as its lhs cannot be one.
Expected<Calibrations> calibrate(const Draft &draft) {
  OwningOpRef<ModuleOp> copy = draft.modules.front().get().clone();
  func::FuncOp model = modelIn(*copy);
  Operation *end = model.front().getTerminator();
  size_t firstOutput = end->getNumOperands();
  std::map<size_t, Observations> seen; // By the products' numbers.
  ArrayRef<Sample> samples = draft.samples->choosing;
  SmallVector<ProductOp> products =
      lowerableProductsOf(modelIn(*draft.modules.front()));
  for (auto [number, product] : llvm::enumerate(lowerableProductsOf(model))) {
    if (product->getParentOp() != model)
      continue;
    Value lhs = product->getOperand(0);
    Builder names(model);
    NamedAttribute name(nameAttribute,
                        names.getStringAttr(formatText("#lhs{}", number)));
    std::ignore = model.insertResult(model.getNumResults(), lhs.getType(),
                                     names.getDictionaryAttr(name));
    end->insertOperands(end->getNumOperands(), lhs);
    seen.try_emplace(number, products[number], samples.size());
  }

  KERF_TRY(Target target, calibratingTarget());
  MLIRContext *context = model.getContext();
  KERF_TRY(auto library, loadHere(draft, std::move(copy), target));
  for (const Sample &sample : samples) {
    KERF_TRY(std::vector<Literal> outputs,
             runOn(*library, sample, {}, context));
    for (auto [observations, lhs] :
         llvm::zip(llvm::make_second_range(seen),
                   llvm::drop_begin(outputs, firstOutput)))
      observations.add(lhs);
    KERF_CHECK(draft.options.progress(0));
  }
  Calibrations calibrations(products.size());
  for (const auto &[number, observations] : seen) {
    KERF_TRY(calibrations[number], observations.calibrate());
  }
  return calibrations;
}

/// The mix that was confirmed for the budget, if there is one. Either way, it
/// notes on the model what it was held to.
Expected<std::optional<Mix>> recordedMix(Draft &draft,
                                         ArrayRef<ProductOp> products) {
  const CompileOptions &options = draft.options;
  std::string fingerprint = fingerprintOf(draft);
  json::Object budget{{"max_error", *options.maxError},
                      {"fingerprint", fingerprint},
                      {"products", products.size()}};
  KERF_TRY(Database database, Database::openToRead(options.database));
  std::optional<Mix> mix;
  for (const Target &target : draft.targets) {
    KERF_TRY(std::optional<TaskRecord> record,
             findMixes(database, recordKeyOf(draft, target), fingerprint,
                       *options.maxError));
    const Trial *trial = record ? record->find(record->winner) : nullptr;
    mix = trial ? Mix::parse(record->winner, products) : std::nullopt;
    if (!mix)
      continue;
    budget["record"] = record->key.id();
    budget["mix"] = record->winner;
    budget["error"] = double(trial->error) * 1e-9;
    budget["error_bound"] = double(trial->errorBound) * 1e-9;
    budget["held_out_samples"] = draft.samples->heldOut.size();
    break;
  }
  func::FuncOp model = modelIn(*draft.modules.front());
  model->setAttr(
      budgetAttribute,
      StringAttr::get(model.getContext(),
                      formatText("{}", json::Value(std::move(budget)))));
  return mix;
}

} // namespace

bool wantsSmallPairs(const Targets &targets) {
  using cpu::Factors;
  return llvm::any_of(targets, [](const Target &target) {
    return !target.gpu &&
           cpu::fastestInstruction(Factors::SmallPairs, target) !=
               cpu::fastestInstruction(Factors::UnsignedBySigned, target);
  });
}

Expected<Quantizing> quantizingFor(const Draft &draft) {
  Quantizing quantizing{.wantsSmallPairs = wantsSmallPairs(draft.targets)};
  if (!draft.samples)
    return quantizing;
  if (!draft.samples->calibrations) {
    KERF_TRY(draft.samples->calibrations, calibrate(draft));
  }
  quantizing.calibrations = *draft.samples->calibrations;
  return quantizing;
}

std::string fingerprintOf(const Draft &draft) {
  ModuleOp module = *draft.modules.front();
  std::string text = formatText("{} {}\n", draft.samples->hash,
                                wantsSmallPairs(draft.targets));
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags()
                           .elideLargeElementsAttrs(0)
                           .useLocalScope()
                           .assumeVerified());
  module.walk([&](ConstantOp op) {
    Literal elements = llvm::cantFail(Literal::fromAttribute(op.getValue()));
    stream << llvm::xxh3_64bits(StringRef(elements.data(), elements.byteSize()))
           << ' ';
  });
  llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(text));
  return formatText("{:016x}{:016x}", hash.high64, hash.low64);
}

Expected<std::unique_ptr<Library>> loadHere(const Draft &draft,
                                            OwningOpRef<ModuleOp> changed,
                                            std::optional<Target> target) {
  if (!target) {
    KERF_TRY(target, Target::forArch("native"));
    target->threads = Device::localCpu().threads;
  }
  CompileOptions options;
  options.database.clear();
  options.disabledPasses = draft.options.disabledPasses;
  Draft rest{options, {*target}};
  rest.modules.push_back(std::move(changed));
  KERF_CHECK(loadAnswers(rest));
  KERF_CHECK(runStages(rest, stagesThrough("lower-precision"), "kernels"));
  KERF_TRY(PendingFile library, PendingFile::temporary("so"));
  KERF_CHECK(writeLibrary(Program{*target, {rest.modelFor(0, 0)}}, {"probe"},
                          library));
  return Library::open(library.path(), /*threads=*/0);
}

Error lowerPrecision(Draft &draft) {
  const CompileOptions &options = draft.options;
  if (!options.maxError && options.precision != "int8")
    return Error::success();
  func::FuncOp model = modelIn(*draft.modules.front());
  SmallVector<ProductOp> products = lowerableProductsOf(model);
  std::optional<Mix> mix = draft.variant.mix;
  if (!options.maxError)
    mix = Mix::uniform(Format::Int8, products);
  else if (!mix)
    KERF_CHECK(recordedMix(draft, products).moveInto(mix));
  if (mix) {
    Quantizing quantizing;
    if (mix->has(Format::Int8))
      KERF_CHECK(quantizingFor(draft).moveInto(quantizing));
    KERF_CHECK(applyMix(model, *mix, quantizing));
    KERF_CHECK(expectSuccess(model.getContext(),
                             [&] { return verify(*draft.modules.front()); }));
  }
  return loadAnswers(draft); // Calibrating has had none.
}

bool isUntunedBudget(func::FuncOp model) {
  auto text = model->getAttrOfType<StringAttr>(budgetAttribute);
  if (!text)
    return false;
  json::Value budget = llvm::cantFail(json::parse(text.getValue()));
  return !budget.getAsObject()->get("record") &&
         budget.getAsObject()->getInteger("products") > 0;
}

} // namespace kerf
