#include "frontend/torch/Source.h"

#include "frontend/torch/Inputs.h"
#include "frontend/torch/Lookup.h"
#include "frontend/torch/Parts.h"
#include "frontend/torch/Structure.h"
#include "ir/State.h"

#include "llvm/Support/Path.h"

namespace kerf::torch {
namespace {

constexpr StringLiteral decomposingAdvice =
    "\nPyTorch can rewrite most operators as simpler ones. Before you save the "
    "program, run:"
    "\n  program = program.run_decompositions()";

DeclaredTensor declared(const Program &program, const std::string &name,
                        const Argument &value) {
  const TensorMeta *meta = program.graph.metaOf(value.text);
  if (!meta)
    return {name, "int64"};
  DeclaredTensor tensor{name, meta->dtype};
  for (const Size &size : meta->sizes) {
    std::string symbol = loneSymbolOf(size.formula).str();
    if (size.formula.empty())
      tensor.shape.emplace_back(*size.example);
    else if (program.extras.dimensionNames.contains(symbol))
      tensor.shape.emplace_back(program.extras.dimensionNames.at(symbol));
    else
      tensor.shape.emplace_back(symbol.empty() ? "?" : symbol);
  }
  return tensor;
}

std::vector<DeclaredTensor> inputsOf(const Program &program, const Part &part) {
  std::vector<DeclaredTensor> tensors;
  tensors.reserve(part.inputs.size());
  for (const Argument &input : part.inputs)
    tensors.push_back(declared(program, input.text, input));
  return tensors;
}

std::vector<DeclaredTensor> outputsOf(const Program &program,
                                      const Part &part) {
  std::vector<DeclaredTensor> tensors;
  tensors.reserve(part.outputs.size());
  for (const auto &[name, output] : part.outputs)
    tensors.push_back(declared(program, name, output));
  return tensors;
}

/// `changed` has the graph's inputs that are weights which the module changes.
/// A run adds those that it finds, and must then be made again.
class Importer {
public:
  Importer(const Program &program, const ImportOptions &options,
           llvm::StringSet<> &changed, ModuleOp module)
      : program(program), options(options), changed(changed),
        graph(OpBuilder::atBlockEnd(module.getBody()), module.getLoc()),
        interface(graph, options), session{graph},
        scope(session, program.graph) {
    // PyTorch broadcasts only the extents that it has seen to be 1.
    graph.isAllRigid = true;
  }

  Error run() {
    KERF_TRY(part, partBetween(program, options.from, options.to));
    KERF_CHECK(refuseOperators(
        unsupportedAmong(part.calls, program.graph),
        program.extras.isDecomposed ? "" : StringRef(decomposingAdvice)));
    KERF_CHECK(
        checkInterface(inputsOf(program, part), outputsOf(program, part)));
    KERF_CHECK(addInputs(program, part.inputs, interface, scope));
    KERF_CHECK(interface.checkOptionsApply(
        llvm::map_to_vector(part.inputs, [](const Argument &input) {
          return StringRef(input.text);
        })));
    KERF_CHECK(addGuards(program, scope, isWhole()));
    for (const Argument &output : llvm::make_second_range(part.outputs))
      scope.markUsed(output.text);
    if (!isWhole() && !changed.empty())
      return makeError("the module changes '{}', so it cannot be cut",
                       program.weights.at(changed.begin()->first()).name);
    for (const auto &[name, contents] : program.changedWeights)
      scope.markUsed(contents.text);
    KERF_TRY(held, addWeights(program, changed, interface, scope));
    KERF_CHECK(addCalls());
    findChangedWeights();
    std::string signature = describeSignature(program, changedInputs());
    KERF_TRY(func::FuncOp function, addOutputs());
    if (isWhole() && !program.inputTree.empty())
      function->setAttr(signatureAttribute, graph.ops.getStringAttr(signature));
    return Error::success();
  }

private:
  bool isWhole() const { return options.from.empty() && options.to.empty(); }

  Error addCalls() {
    for (const Call *call : part.calls) {
      KERF_CHECK(scope.add(*call));
      // A value to cut at is what its node gave, whatever is written there
      // later.
      for (const Argument &output : call->outputs)
        if (llvm::is_contained(options.to, output.text))
          asDefined[output.text] = scope.resolve(output);
    }
    return Error::success();
  }

  bool wasWritten(const Argument &input) {
    return input.kind == Argument::Kind::Tensor && scope.isUsed(input.text) &&
           scope.resolve(input).alias->wasWritten();
  }

  void findChangedWeights() {
    for (const Argument &input : program.graph.inputs)
      if (auto weight = program.weights.find(input.text);
          weight != program.weights.end() &&
          (program.changedWeights.contains(weight->second.name) ||
           wasWritten(input)))
        changed.insert(input.text);
  }

  std::vector<std::string> changedInputs() {
    std::vector<std::string> names = program.changedInputs;
    for (const Argument &input : part.inputs)
      if (wasWritten(input))
        names.push_back(input.text);
    return names;
  }

  Expected<func::FuncOp> addOutputs() {
    SmallVector<std::pair<std::string, Tensor>> results;
    for (const auto &[name, output] : part.outputs) {
      Item item = asDefined.contains(output.text) ? asDefined.at(output.text)
                                                  : scope.resolve(output);
      if (std::optional<Number> number = item.number)
        item = number->as(graph, number->isReal() ? Type(graph.ops.getF64Type())
                                 : number->kind == Number::Kind::Truth
                                     ? graph.ops.getI1Type()
                                     : graph.ops.getI64Type());
      KERF_CHECK(within(formatText("output '{}'", name), graph.takeError()));
      results.emplace_back(name, item.tensor);
    }
    size_t firstHeld = results.size();
    for (const HeldWeight &weight : held) {
      results.emplace_back(weight.name + ".next", nextValueOf(weight));
      KERF_CHECK(
          within(formatText("weight '{}'", weight.name), graph.takeError()));
    }
    func::FuncOp function = interface.finish(results);
    for (auto [number, weight] : llvm::enumerate(held)) {
      unsigned input = weight.argument.getArgNumber();
      function.setArgAttr(
          input, stateAttribute,
          graph.ops.getI64IntegerAttr(int64_t(firstHeld + number)));
      if (StringRef(weight.initial.data(), weight.initial.byteSize())
              .find_first_not_of('\0') != StringRef::npos)
        function.setArgAttr(input, initialAttribute,
                            weight.initial.copy().toAttribute());
    }
    KERF_CHECK(markOverwrites(function));
    if (std::optional<int64_t> points = program.extras.winogradPoints)
      function->setAttr(winogradPointsAttribute,
                        graph.ops.getI64IntegerAttr(*points));
    return function;
  }

  /// The marks number the program's own inputs and outputs. So they do not fit
  /// a part of it, nor a function that lacks an input or has state.
  Error markOverwrites(func::FuncOp function) {
    if (!isWhole() || !options.constants.empty() || !held.empty())
      return Error::success();
    llvm::SmallDenseSet<int64_t> taken;
    for (auto [output, input] : llvm::enumerate(program.extras.overwrites)) {
      if (input < 0)
        continue;
      if (output >= function.getNumResults() ||
          input >= function.getNumArguments() || !taken.insert(input).second ||
          function.getArgumentTypes()[input] !=
              function.getResultTypes()[output])
        return makeError("output {} cannot be written over input {}", output,
                         input);
      function.setResultAttr(output, overwritesAttribute,
                             graph.ops.getI64IntegerAttr(input));
    }
    return Error::success();
  }

  /// The program returns it, or else has written it in place.
  Tensor nextValueOf(const HeldWeight &weight) {
    auto returned = program.changedWeights.find(
        program.weights.at(weight.input->text).name);
    Tensor next = scope
                      .resolve(returned == program.changedWeights.end()
                                   ? *weight.input
                                   : returned->second)
                      .tensor;
    if (!next)
      return graph.fail("its new value is not a tensor");
    return broadcastTo(convert(next, elementTypeOf(weight.argument)),
                       shapeOf(weight.argument));
  }

  const Program &program;
  const ImportOptions &options;
  llvm::StringSet<> &changed;
  GraphBuilder graph;
  Interface interface;
  Session session;
  Scope scope;
  Part part;
  llvm::StringMap<Item> asDefined;
  std::vector<HeldWeight> held;
};

class ExportedSource : public ModelSource {
public:
  StringRef path() const override { return filePath; }
  std::string name() const override {
    return llvm::sys::path::stem(filePath).str();
  }
  std::vector<DeclaredTensor> inputs() const override {
    return inputsOf(program, wholeOf(program));
  }
  std::vector<DeclaredTensor> outputs() const override {
    return outputsOf(program, wholeOf(program));
  }
  UnsupportedOperators unsupportedOperators() const override {
    return unsupportedAmong(wholeOf(program).calls, program.graph);
  }
  Expected<OwningOpRef<ModuleOp>> import(const ImportOptions &options,
                                         MLIRContext *context) override {
    OwningOpRef<ModuleOp> module;
    KERF_CHECK(within(
        filePath, importProgram(program, options, context).moveInto(module)));
    return module;
  }
  std::vector<std::string> dataFiles() const override { return {}; }

  std::string filePath;
  std::unique_ptr<llvm::MemoryBuffer> file;
  Archive archive;
  Program program;
};

} // namespace

Expected<OwningOpRef<ModuleOp>> importProgram(const Program &program,
                                              const ImportOptions &options,
                                              MLIRContext *context) {
  context->loadDialect<KerfDialect>();
  for (llvm::StringSet<> changed;;) {
    size_t known = changed.size();
    OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
    KERF_CHECK(Importer(program, options, changed, *module).run());
    if (changed.size() == known)
      return module;
  }
}

Expected<std::unique_ptr<ModelSource>>
sourceOf(std::unique_ptr<llvm::MemoryBuffer> file, StringRef path) {
  auto source = std::make_unique<ExportedSource>();
  source->filePath = path;
  source->file = std::move(file);
  KERF_CHECK(within(path, unzip(source->file->getBuffer(), TopFolder::Drop)
                              .moveInto(source->archive)));
  KERF_CHECK(within(
      path, readProgram(source->archive.files).moveInto(source->program)));
  return source;
}

bool hasOperator(StringRef target, bool isComplex) {
  return isSizeArithmetic(target) || findOperator(target, isComplex).entry;
}

std::vector<std::string> supportedOperators() {
  const OperatorTables &tables = operatorTables();
  std::set<std::string> names;
  for (const OperatorTable *table :
       {&tables.fresh, &tables.views, &tables.complex})
    for (StringRef name : table->names())
      names.insert(name.str());
  return {names.begin(), names.end()};
}

} // namespace kerf::torch
