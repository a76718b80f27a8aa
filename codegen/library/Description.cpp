#include "codegen/library/Description.h"

#include "codegen/host/MemoryLayout.h"
#include "codegen/library/Embedded.h"
#include "codegen/library/Lineage.h"
#include "ir/Constants.h"
#include "ir/Shorts.h"
#include "ir/State.h"
#include "ir/Winograd.h"
#include "ir/build/Builder.h"
#include "runtime/kerf.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

namespace json = llvm::json;

json::Array describeShape(ArrayRef<SymInt> extents) {
  json::Array shape;
  for (const SymInt &extent : extents)
    shape.push_back(extent.isConstant() ? json::Value(extent.constantTerm())
                                        : toJsonText(formatText("{}", extent)));
  return shape;
}

json::Object describeTensor(TensorType type) {
  return json::Object{{"dtype", dtypeName(type.getElementType())},
                      {"shape", describeShape(type.getShape())}};
}

json::Array describePorts(ArrayRef<Port> ports) {
  return json::Array(
      llvm::map_range(ports, [](const Port &port) -> json::Value {
        return json::Object{{"name", toJsonText(port.name)},
                            {"dtype", kerf_dtype_name(port.dtype)},
                            {"shape", describeShape(port.shape)}};
      }));
}

json::Array describeState(func::FuncOp model) {
  return json::Array(llvm::map_range(
      stateOf(model), [&](const StatePart &part) -> json::Value {
        return json::Object{
            {"input", toJsonText(inputName(model, part.input))},
            {"output", toJsonText(outputName(model, part.output))},
            {"axis", part.heldAxis}};
      }));
}

/// The one that takes the time.
Operation *mainAnchorOf(KernelOp kernel) {
  ConvOp conv = innerConvOf(kernel);
  return conv ? conv : kernel.getAnchor();
}

/// Of the direct algorithm, at typical sizes. Only products are counted.
int64_t flopsOf(Operation *anchor) {
  if (factorsOf(anchor).empty())
    return 0;
  return 2 * (workPerElement(anchor) *
              typeOf(anchor->getResult(0)).getNumElements())
                 .typical();
}

/// The f32 operations that take as many instructions as the kernel's products.
double issuedFlopsOf(KernelOp kernel) {
  auto choices = Schedule::of(kernel).value_or(Schedule()).choices;
  auto flops = double(flopsOf(mainAnchorOf(kernel)));
  if (auto outputs = choices.find("winograd");
      outputs != choices.end() && outputs->second > 0) {
    auto ofFilter = dyn_cast<FilterGradientOp>(kernel.getAnchor());
    Window window = ofFilter ? ofFilter.getWindow()
                             : cast<WindowedOp>(kernel.getAnchor()).getWindow();
    WinogradPlan plan(window, outputs->second);
    flops *= double(plan.points() * plan.pieces()) /
             double(plan.outputs() * llvm::product_of(window.taps));
    if (elementTypeOf(kernel.getAnchor()->getOperand(0)).isInteger() ||
        mayMultiplyShorts(kernel.getAnchor()))
      flops /= 2; // In pairs.
  }
  auto group = choices.find("group");
  return group == choices.end() ? flops : flops / double(group->second);
}

/// What the kernel reads of its input `inside`, at typical sizes.
int64_t bytesRead(BlockArgument inside) {
  int64_t picked = 0, all = typeOf(inside).getNumElements().typical();
  for (Operation *user : inside.getUsers())
    picked += isa<GatherOp, ViewOp>(user)
                  ? typeOf(user->getResult(0)).getNumElements().typical()
                  : all;
  return std::min(picked, all) * byteWidthOf(elementTypeOf(inside));
}

bool checksIndices(KernelOp kernel) {
  return llvm::any_of(*kernel.getBody(), [](Operation &op) {
    return hasTrait<ChecksIndices>(&op);
  });
}

StringRef kindOf(Operation *anchor) {
  if (!anchor)
    return "elementwise";
  return isa<WinogradOp>(anchor) ? "conv" : anchor->getName().stripDialect();
}

json::Object describeKernel(KernelOp kernel, WeightAnalysis &weights) {
  json::Object described = describeTensor(writtenTypeOf(kernel.getResult(0)));
  json::Array results;
  int64_t resultBytes = 0;
  for (Value result : kernel.getResults()) {
    json::Object one = describeTensor(writtenTypeOf(result));
    if (partOf(result))
      one["window_of"] = describeTensor(typeOf(result));
    if (OpOperand *tied = tiedInputOf(result))
      one["tied_to"] = tied->getOperandNumber();
    results.push_back(std::move(one));
    resultBytes += writtenTypeOf(result).getByteSize().typical();
  }
  described["results"] = std::move(results);
  described["label"] = labelOf(kernel);
  described["kind"] = kindOf(mainAnchorOf(kernel));
  described["nodes"] =
      json::Array(llvm::map_range(nodeNames(kernel.getLoc()), toJsonText));
  described["schedule"] = kernel.getSchedule().value_or("").str();
  if (StringRef format = formatOf(kernel); format != "f32")
    described["format"] = format.str();
  described["tuned"] = isTuned(kernel);
  if (auto record = kernel->getAttrOfType<StringAttr>(tunedAttribute))
    described["record"] = record.str();
  if (LinkAttr link = kernel.getLinkAttr()) {
    described["feeds_chain"] = staysInBand(kernel);
    if (!staysInBand(kernel))
      described["band_lines"] = link.getBand();
  }
  described["result_bytes"] = resultBytes;
  described["flops"] = flopsOf(mainAnchorOf(kernel));
  described["issued_flops"] = issuedFlopsOf(kernel);
  int64_t bytes = resultBytes, weightBytes = 0;
  for (BlockArgument input : kernel.getBody()->getArguments())
    (weights.isConstant(kernel.getOutside(input)) ? weightBytes : bytes) +=
        bytesRead(input);
  described["bytes"] = bytes + weightBytes;
  described["weight_bytes"] = weightBytes;
  return described;
}

json::Object describeCompiled(const cuda::Kernel &kernel) {
  return json::Object{{"symbol", kernel.name},
                      {"blocks", kernel.launch.tasks.typical()},
                      {"threads", kernel.block.threads},
                      {"shared_bytes", kernel.block.sharedBytes},
                      {"registers", kernel.registers},
                      {"spill_bytes", kernel.spillBytes},
                      {"serialized", kernel.isSerialized}};
}

json::Object describeTarget(const Target &target, ArrayRef<Program> all) {
  return json::Object{
      {"kind", target.gpu ? "cuda" : "cpu"},
      {"precision", precisionName(target.precision)},
      {"triple", target.triple},
      {"cpu", target.cpu},
      {"features", json::Array(target.features)},
      {"threads", target.threads},
      {"architectures",
       json::Array(llvm::map_range(all, [](const Program &program) {
         return program.target.architecture();
       }))}};
}

/// Of each kernel, at typical sizes. Those of a chain share its tasks.
json::Array countTasks(func::FuncOp model, const KernelCode &code) {
  json::Array counts;
  for (auto [kernel, number] :
       llvm::zip(kernelsOf(model), code.distinct.numbers)) {
    SymInt tasks = code.launches[number].tasks;
    if (LinkAttr last = linksFrom(kernel).back().getLinkAttr())
      tasks = last.getImages() * ceilDiv(last.getHeight(), last.getBand());
    counts.push_back(tasks.typical());
  }
  return counts;
}

/// `code` may be null.
json::Array describeKernels(func::FuncOp model, const KernelCode *code) {
  json::Array kernels;
  WeightAnalysis weights;
  Lineage lineage(model);
  MemoryLayout memory(model);
  for (auto [position, kernel] : llvm::enumerate(kernelsOf(model))) {
    json::Object described = describeKernel(kernel, weights);
    Lineage::Sources sources = lineage.sourcesOf(kernel.getInputs());
    described["reads"] = json::Object{{"kernels", json::Array(sources.kernels)},
                                      {"inputs", json::Array(sources.inputs)}};
    described["layout"] =
        lineage.isChannelsLast(kernel) ? "channels-last" : "row-major";
    if (StorageAttr storage = storageOf(kernel.getResult(0));
        storage.getKind() == StorageKind::Arena)
      described["offset"] = memory.positionOf(storage, kernel).typical();
    if (code && !code->onDevice.empty())
      described["cuda"] =
          describeCompiled(code->onDevice[code->distinct.numbers[position]]);
    kernels.push_back(std::move(described));
  }
  return kernels;
}

/// The fields of each of `own` that are not as in `first`; null for one that it
/// lacks.
json::Array differences(const json::Array &own, const json::Array &first) {
  json::Array all;
  for (auto [ours, theirs] : llvm::zip_equal(own, first)) {
    json::Object changed = *ours.getAsObject();
    for (const auto &[key, value] : *theirs.getAsObject())
      if (auto [entry, isLacking] = changed.try_emplace(key, nullptr);
          !isLacking && entry->second == value)
        changed.erase(entry);
    all.push_back(std::move(changed));
  }
  return all;
}

std::string wordFor(Operation *op) {
  auto sizeOf = [](const Window &window) { return joinText(window.taps, "x"); };
  return TypeSwitch<Operation *, std::string>(op)
      .Case([&](PoolOp pool) {
        return formatText("{} pool {}", stringifyEnum(pool.getCombiner()),
                          sizeOf(pool.getWindow()));
      })
      .Case([&](WindowedOp conv) { return "conv " + sizeOf(conv.getWindow()); })
      .Case([&](FilterGradientOp op) {
        return "filter gradient " + sizeOf(op.getWindow());
      })
      .Case([](AttentionGradientOp) { return "attention gradient"; })
      .Case([](ReduceOp reduce) {
        return formatText("reduce {}", stringifyEnum(reduce.getCombiner()));
      })
      .Case([&](MapOp map) -> std::string {
        Operation *scalar = map.getSoleOperation();
        if (map.getBody()->without_terminator().empty())
          return "";
        if (op->hasOneUse() && mayMultiplyShorts(*op->user_begin()) &&
            elementTypeOf(map.getOperand(0)).isInteger(16))
          return ""; // It only gives the rounded weight its meaning.
        if (!scalar)
          return isGelu(map) ? "gelu" : "map";
        StringRef name = scalar->getName().stripDialect();
        if (isa<arith::ArithDialect>(scalar->getDialect()))
          name.consume_back("f") || name.consume_back("i");
        return name.str();
      })
      .Case(
          [](ViewOp view) { return view.getPermutation() ? "transpose" : ""; })
      .Case<ReshapeOp, StretchOp, FillOp, SizesOp, PartOp, YieldOp>(
          [](auto) { return ""; })
      .Default([](Operation *other) {
        return other->getName().stripDialect().str();
      });
}

/// `text` in a form that cannot end a C comment, or its line.
std::string inComment(StringRef text) {
  std::string safe;
  for (char c : text)
    safe += llvm::isPrint(c) && c != '\\' && c != '?' &&
                    !llvm::is_contained({"*/", "/*"},
                                        StringRef(safe).take_back().str() + c)
                ? c
                : '_';
  return safe;
}

} // namespace

std::string toJsonText(StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

bool isTuned(KernelOp kernel) {
  return kernel->hasAttr(tunedAttribute) &&
         !kernel->hasAttr(keptDefaultAttribute);
}

std::string labelOf(KernelOp kernel) {
  if (kernel->hasAttr(preparesAttribute))
    return "prepare weight";
  SmallVector<std::string> words;
  for (Operation &op : *kernel.getBody())
    if (std::string word = wordFor(&op); !word.empty())
      words.push_back(word);
  return words.empty() ? "copy" : llvm::join(words, " + ");
}

std::string labelWithShapeOf(KernelOp kernel) {
  return formatText("{} {}", labelOf(kernel),
                    toString(writtenTypeOf(kernel.getResult(0)).getShape()));
}

StringRef formatOf(KernelOp kernel) {
  Operation *anchor = kernel.getAnchor();
  auto format =
      anchor ? anchor->getAttrOfType<StringAttr>(formatAttribute) : nullptr;
  if (!format || !mayMultiplyShorts(anchor))
    return format ? format.getValue() : "f32";
  PackingAttr packing = kernel.getPackingAttr();
  if (!packing || packing.getGroup() == 1)
    return "f32";
  return packing.getWinograd() ? format.getValue() : "int16";
}

std::string symbolOf(KernelOp kernel, size_t number) {
  constexpr size_t maxLength = 48;
  std::string name = formatText("kernel{}_", number);
  for (char c : labelOf(kernel).substr(0, maxLength))
    if (llvm::isAlnum(c) || name.back() != '_')
      name += llvm::isAlnum(c) ? c : '_';
  return name;
}

json::Object describeLibrary(ArrayRef<Program> programs,
                             const WeightBlock &weights,
                             ArrayRef<KernelCode> code) {
  func::FuncOp model = programs.front().model();
  json::Array dimensions, kernels, described;
  for (auto [number, program] : llvm::enumerate(programs)) {
    json::Array own = describeKernels(program.model(),
                                      code.empty() ? nullptr : &code[number]);
    if (number == 0)
      kernels = own;
    described.push_back(json::Object{
        {"architecture", program.target.architecture()},
        {"target", describeTarget(program.target, programs)},
        {"kernels", number == 0 ? json::Array() : differences(own, kernels)}});
  }
  for (const SymInt &dimension : dimensionsOf(model)) {
    const Atom &symbol = *dimension.asAtom();
    dimensions.push_back(json::Object{{"name", toJsonText(symbol.name)},
                                      {"min", symbol.sizes.min},
                                      {"typical", symbol.sizes.typical},
                                      {"max", symbol.sizes.max}});
  }
  json::Array inputs = describePorts(inputsOf(model));
  for (auto [position, input] : llvm::enumerate(inputs))
    if (model.getArgAttr(position, channelsLastAttribute))
      (*input.getAsObject())["layout"] = "nhwc";
  json::Object library{
      {"inputs", std::move(inputs)},
      {"outputs", describePorts(outputsOf(model))},
      {"dimensions", std::move(dimensions)},
      {"target", describeTarget(programs.front().target, programs)},
      {"programs", std::move(described)},
      {"kernels", std::move(kernels)},
      {"checks_indices", llvm::any_of(kernelsOf(model), checksIndices)},
      {"memory",
       json::Object{{"arena_bytes", MemoryLayout(model).arenaBytes.typical()},
                    {"weight_bytes", weights.bytes}}}};
  if (json::Array state = describeState(model); !state.empty())
    library["state"] = std::move(state);
  if (auto options = model->getAttrOfType<ArrayAttr>(suggestedStateAttribute))
    library["suggested_state"] = json::Array(
        llvm::map_to_vector(options.getAsValueRange<StringAttr>(), toJsonText));
  if (!code.empty())
    library["tasks"] = countTasks(model, code.front());
  if (auto signature = model->getAttrOfType<StringAttr>(signatureAttribute))
    library["signature"] = llvm::cantFail(json::parse(signature.getValue()));
  if (auto budget = model->getAttrOfType<StringAttr>(budgetAttribute))
    library["budget"] = llvm::cantFail(json::parse(budget.getValue()));
  return library;
}

std::string headerFor(func::FuncOp model, StringRef name) {
  std::string tensors;
  DenseSet<unsigned> stateInputs, stateOutputs;
  for (const StatePart &part : stateOf(model)) {
    stateInputs.insert(part.input);
    stateOutputs.insert(part.output);
  }
  auto list = [&](StringRef role, ArrayRef<Port> ports,
                  const DenseSet<unsigned> &state) {
    for (auto [position, port] : llvm::enumerate(ports))
      tensors += formatText(" *   {} {}: {}{}\n", role, position,
                            inComment(port.name + " " + toString(port)),
                            state.contains(position) ? " (state)" : "");
  };
  list("input", inputsOf(model), stateInputs);
  list("output", outputsOf(model), stateOutputs);
  return formatText(R"(/* The model "{0}", compiled by Kerf.
 *
{1} */

{2}
/* Opens this model, whichever others the program links. */
#ifdef __cplusplus
extern "C"
#endif
KERF_API kerf_status kerf_open_{0}(uint32_t abi_version,
    const kerf_options *options, kerf_model **model, kerf_error *error);
)",
                    name, tensors, apiHeader());
}

} // namespace kerf
