#include "codegen/library/Description.h"

#include "codegen/host/Program.h"
#include "codegen/library/Embedded.h"
#include "codegen/library/Lineage.h"
#include "ir/Folding.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

namespace json = llvm::json;

json::Object describeTensor(TensorType type) {
  json::Array shape;
  for (const SymInt &extent : type.getShape())
    shape.push_back(extent.isConstant() ? json::Value(extent.constantTerm())
                                        : toJsonText(formatText("{}", extent)));
  return json::Object{{"dtype", dtypeName(type.getElementType())},
                      {"shape", std::move(shape)}};
}

json::Array describeTensors(func::FuncOp model, TypeRange types,
                            std::string (*nameOf)(func::FuncOp, unsigned)) {
  json::Array tensors;
  for (auto [position, type] : llvm::enumerate(types)) {
    json::Object tensor = describeTensor(cast<TensorType>(type));
    tensor["name"] = toJsonText(nameOf(model, position));
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

/// Of the direct algorithm, at typical sizes. Only products are counted.
int64_t flopsOf(Operation *anchor) {
  if (!isa_and_present<MatmulOp, ConvOp, WinogradOp, AttentionOp>(anchor))
    return 0;
  return 2 * (workPerElement(anchor) *
              typeOf(anchor->getResult(0)).getNumElements())
                 .typical();
}

/// The f32 operations that take as many instructions as the kernel's products.
double issuedFlopsOf(KernelOp kernel) {
  Schedule schedule = Schedule::of(kernel).value_or(Schedule());
  auto flops = double(flopsOf(kernel.getAnchor()));
  if (auto m = double(schedule[Schedule::winograd]); m > 0)
    return flops * (m + 2) * (m + 2) / (9 * m * m);
  return flops / double(std::max<int64_t>(schedule[Schedule::group], 1));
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

json::Object describeKernel(KernelOp kernel, WeightAnalysis &weights) {
  json::Object described = describeTensor(kernel.getType());
  described["label"] = labelOf(kernel);
  described["nodes"] =
      json::Array(llvm::map_range(nodeNames(kernel.getLoc()), toJsonText));
  described["schedule"] = kernel.getSchedule().value_or("").str();
  described["tuned"] = isTuned(kernel);
  if (auto record = kernel->getAttrOfType<StringAttr>(tunedAttribute))
    described["record"] = record.str();
  described["result_bytes"] = kernel.getType().getByteSize().typical();
  described["flops"] = flopsOf(kernel.getAnchor());
  described["issued_flops"] = issuedFlopsOf(kernel);
  int64_t bytes = kernel.getType().getByteSize().typical(), weightBytes = 0;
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
                      {"threads", kernel.threads},
                      {"shared_bytes", kernel.sharedBytes},
                      {"registers", kernel.registers},
                      {"spill_bytes", kernel.spillBytes}};
}

json::Object describeTarget(const Target &target) {
  json::Object described{{"kind", target.gpu ? "cuda" : "cpu"},
                         {"precision", precisionName(target.precision)},
                         {"triple", target.triple},
                         {"cpu", target.cpu},
                         {"features", json::Array(target.features)},
                         {"threads", target.threads}};
  if (target.gpu)
    described["architectures"] = json::Array(target.gpu->names());
  return described;
}

std::string wordFor(Operation *op) {
  auto sizeOf = [](const Window &window) { return joinText(window.taps, "x"); };
  return TypeSwitch<Operation *, std::string>(op)
      .Case<ConvOp, WinogradOp>(
          [&](auto conv) { return "conv " + sizeOf(conv.getWindow()); })
      .Case([&](PoolOp pool) {
        return formatText("{} pool {}", stringifyEnum(pool.getCombiner()),
                          sizeOf(pool.getWindow()));
      })
      .Case([](ReduceOp reduce) {
        return formatText("reduce {}", stringifyEnum(reduce.getCombiner()));
      })
      .Case([](MapOp map) -> std::string {
        Operation *scalar = map.getSoleOperation();
        if (map.getBody()->without_terminator().empty())
          return "";
        if (!scalar)
          return map.getOps<math::ErfOp>().empty() ? "map" : "gelu";
        StringRef name = scalar->getName().stripDialect();
        if (isa<arith::ArithDialect>(scalar->getDialect()))
          name.consume_back("f") || name.consume_back("i");
        return name.str();
      })
      .Case(
          [](ViewOp view) { return view.getPermutation() ? "transpose" : ""; })
      .Case<ReshapeOp, StretchOp, FillOp, SizesOp, YieldOp>(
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
  SmallVector<std::string> words;
  for (Operation &op : *kernel.getBody())
    if (std::string word = wordFor(&op); !word.empty())
      words.push_back(word);
  return words.empty() ? "copy" : llvm::join(words, " + ");
}

std::string symbolOf(KernelOp kernel, size_t number) {
  constexpr size_t maxLength = 48;
  std::string name = formatText("kernel{}_", number);
  for (char c : labelOf(kernel).substr(0, maxLength))
    if (llvm::isAlnum(c) || name.back() != '_')
      name += llvm::isAlnum(c) ? c : '_';
  return name;
}

json::Object describeModel(func::FuncOp model, const Target &target,
                           ArrayRef<cuda::Kernel> compiled) {
  json::Array dimensions, kernels;
  WeightAnalysis weights;
  Lineage lineage(model);
  MemoryLayout memory(model);
  for (auto [kernel, number] :
       llvm::zip(kernelsOf(model), DistinctKernels(model).numbers)) {
    json::Object described = describeKernel(kernel, weights);
    Lineage::Sources sources = lineage.sourcesOf(kernel.getOperands());
    described["reads"] = json::Object{{"kernels", json::Array(sources.kernels)},
                                      {"inputs", json::Array(sources.inputs)}};
    described["layout"] =
        lineage.isChannelsLast(kernel) ? "channels-last" : "row-major";
    if (std::optional<Place> place = memory.placeOf(kernel.getResult());
        place && !place->slot)
      described["offset"] = place->offset.typical();
    if (!compiled.empty())
      described["cuda"] = describeCompiled(compiled[number]);
    kernels.push_back(std::move(described));
  }
  for (const SymInt &dimension : dimensionsOf(model)) {
    const Atom &symbol = *dimension.asAtom();
    dimensions.push_back(json::Object{{"name", toJsonText(symbol.name)},
                                      {"min", symbol.sizes.min},
                                      {"typical", symbol.sizes.typical},
                                      {"max", symbol.sizes.max}});
  }
  json::Array inputs =
      describeTensors(model, model.getArgumentTypes(), inputName);
  for (auto [position, input] : llvm::enumerate(inputs))
    if (model.getArgAttr(position, channelsLastAttribute))
      (*input.getAsObject())["layout"] = "nhwc";
  return json::Object{
      {"inputs", std::move(inputs)},
      {"outputs", describeTensors(model, model.getResultTypes(), outputName)},
      {"dimensions", std::move(dimensions)},
      {"target", describeTarget(target)},
      {"kernels", std::move(kernels)},
      {"memory", json::Object{{"arena_bytes", memory.arenaBytes.typical()},
                              {"weight_bytes", WeightBlock(model).bytes}}}};
}

std::string headerFor(func::FuncOp model, StringRef name) {
  std::string tensors;
  auto list = [&](StringRef role, TypeRange types, auto nameOf) {
    for (auto [position, type] : llvm::enumerate(types))
      tensors += formatText(" *   {} {}: {}\n", role, position,
                            inComment(nameOf(model, position) + " " +
                                      toString(cast<TensorType>(type))));
  };
  list("input", model.getArgumentTypes(), inputName);
  list("output", model.getResultTypes(), outputName);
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
