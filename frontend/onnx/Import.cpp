#include "frontend/onnx/Import.h"

#include "frontend/Interface.h"
#include "frontend/onnx/Scope.h"
#include "runtime/kerf.h"

namespace kerf {
namespace {

/// Older opsets broadcast by other rules, and a newer one may give any operator
/// a new meaning.
constexpr int64_t oldestOpset = 7, newestOpset = 29;

/// Calls `visit` on `node`, or on the nodes of the function that it calls, and
/// on those of its subgraphs.
void forEachOperator(const onnx::Model &model, const onnx::Node &node,
                     DenseSet<const onnx::Function *> &seen,
                     function_ref<void(const onnx::Node &)> visit) {
  auto visitAll = [&](const onnx::Graph &graph) {
    for (const onnx::Node &inner : graph.nodes)
      forEachOperator(model, inner, seen, visit);
  };
  const onnx::Function *function = model.functionFor(node);
  if (!function)
    visit(node);
  else if (seen.insert(function).second)
    visitAll(function->body);
  for (const onnx::Attribute &attribute : node.attributes)
    if (attribute.graph)
      visitAll(*attribute.graph);
}

Error checkOpsets(const onnx::Model &model) {
  auto check = [](StringRef subject, int64_t opset) -> Error {
    if (opset < oldestOpset)
      return makeError("{} has opset {}; wanted {} or later", subject, opset,
                       oldestOpset);
    if (opset > newestOpset)
      return makeError("{} has opset {}, but the newest that Kerf knows is {}",
                       subject, opset, newestOpset);
    return Error::success();
  };
  KERF_CHECK(check("the model", model.opset));
  for (const onnx::Function &function :
       llvm::make_second_range(model.functions))
    if (function.opset > newestOpset)
      return check(formatText("function '{}'", function.name), function.opset);
  return Error::success();
}

/// What one import has found out, for the next to start from.
struct Findings {
  SmallVector<std::pair<SymInt, SymInt>> rigid;
  bool namesLargeSizes = false;
};

class Importer {
public:
  Importer(onnx::Model &model, const ImportOptions &options,
           const Findings &findings, ModuleOp module)
      : model(model), options(options), context(module.getContext()),
        graph(OpBuilder::atBlockEnd(module.getBody()), module.getLoc()),
        interface(graph, options), session{model, graph, interface.budget} {
    graph.rigid = findings.rigid;
    session.namesLargeSizes = findings.namesLargeSizes;
  }

  bool hasLargeSizes() const { return session.hasLargeSizes; }

  /// Whether that adds any to `dimensions`.
  bool addFixedSizes(std::map<std::string, DimensionRange> &dimensions) const {
    size_t before = dimensions.size();
    for (const auto &[name, size] : session.fixedSizes)
      dimensions.try_emplace(name, DimensionRange{size, size, size});
    return dimensions.size() > before;
  }

  Error run() {
    KERF_CHECK(checkOpsets(model));
    KERF_TRY(ModelPart part, partBetween(model, options.from, options.to));
    KERF_CHECK(refuseOperators(unsupportedAmong(model, part.nodes)));
    KERF_CHECK(checkInterface(declared(part.inputs), declared(part.outputs)));
    Scope scope(session, model.graph, model.opset);
    KERF_CHECK(part.given.empty() ? addArguments(scope, part)
                                  : addCut(scope, part));
    KERF_CHECK(interface.checkOptionsApply(llvm::map_to_vector(
        llvm::concat<const onnx::ValueInfo>(part.given, part.inputs),
        [](const auto &input) { return input.name; })));
    return addOutputs(scope, part);
  }

private:
  Error addArguments(Scope &scope, const ModelPart &part) {
    for (const onnx::ValueInfo &input : part.inputs)
      KERF_CHECK(
          within(formatText("input '{}'", input.name), addInput(scope, input)));
    return Error::success();
  }

  /// Imports what comes before `part`, which gives the types of the values at
  /// the cut, and marks all that `part` takes.
  Error addCut(Scope &scope, const ModelPart &part) {
    KERF_TRY(ModelPart earlier, partBetween(model, {}, options.from));
    KERF_CHECK(refuseOperators(unsupportedAmong(model, earlier.nodes)));
    Scope before(session, model.graph, model.opset);
    KERF_CHECK(addArguments(before, earlier));
    KERF_TRY(Outputs values, before.run(earlier.outputs));
    interface.forgetDimensions();
    for (StringRef name : options.from)
      scope.cutAt(name);

    auto mark = [&](const onnx::ValueInfo &input, Value source) {
      return within(formatText("input '{}'", input.name),
                    addInput(scope, input, [&](TensorType type) -> Value {
                      return CutOp::create(
                          graph.ops, graph.location, type, input.name,
                          source ? source
                                 : interface.argument(input.name, type),
                          options.channelsLast.contains(input.name.str()));
                    }));
    };
    for (auto [given, value] : llvm::zip(part.given, values)) {
      if (value.coding)
        return makeError("cannot start at '{}', which is {}", given.name,
                         onnx::dataTypeName(value.coding));
      KERF_CHECK(value.tensor
                     ? mark(declarationOf(given.name, value.tensor.type()),
                            value.tensor.value())
                     : mark(given, {}));
    }
    for (const onnx::ValueInfo &input : part.inputs) {
      if (isCodedType(input.dataType))
        return makeError("a part of a model cannot take '{}', which is {}",
                         input.name, onnx::dataTypeName(input.dataType));
      KERF_CHECK(mark(input, {}));
    }
    return Error::success();
  }

  /// An extent that is a formula becomes a dimension of its own, with no name.
  onnx::ValueInfo declarationOf(StringRef name, TensorType type) {
    std::vector<onnx::Dimension> shape;
    for (const SymInt &extent : type.getShape())
      shape.push_back({extent.constant().value_or(-1),
                       extent.asAtom() && !isLate(extent)
                           ? model.own(extent.asAtom()->name)
                           : ""});
    return {name, dtypeCode(type.getElementType()), shape};
  }

  SymInt extentOf(const onnx::ValueInfo &input, size_t axis,
                  const onnx::Dimension &dimension) {
    if (dimension.size >= 0)
      return dimension.size;
    bool isNamed = !dimension.name.empty() && dimension.name != "?";
    return interface.dimension(isNamed ? dimension.name.str()
                                       : formatText("{}_{}", input.name, axis),
                               axis);
  }

  Error addInput(Scope &scope, const onnx::ValueInfo &input,
                 function_ref<Value(TensorType)> declare = nullptr) {
    if (input.dataType == 0)
      return makeError("only tensors are supported");
    bool isCoded = isCodedType(input.dataType);
    KERF_TRY(Type element,
             onnx::elementType(isCoded ? KERF_UINT8 : input.dataType, context));
    if (isCoded)
      interface.inputCodings[input.name] = int32_t(input.dataType);
    if (!input.shape)
      return makeError("the model does not give its shape");
    Shape shape;
    for (auto [axis, dimension] : llvm::enumerate(*input.shape))
      shape.push_back(extentOf(input, axis, dimension));
    KERF_TRY(
        Tensor tensor,
        interface.input(input.name, TensorType::get(element, shape), declare));
    scope.define(input.name, Item::ofCodes(tensor, int32_t(input.dataType)));
    return Error::success();
  }

  Error addOutputs(Scope &scope, const ModelPart &part) {
    SmallVector<std::pair<std::string, Tensor>> results;
    KERF_TRY(Outputs items, scope.run(part.outputs));
    for (auto [output, item] : llvm::zip(part.outputs, items)) {
      if (item.isSequence())
        return makeError(
            "output '{}' is a sequence; only tensors are supported",
            output.name);
      if (item.coding)
        interface.outputCodings[output.name] = item.coding;
      results.emplace_back(output.name, item.tensor);
    }
    interface.finish(results);
    return Error::success();
  }

  onnx::Model &model;
  const ImportOptions &options;
  MLIRContext *context;
  GraphBuilder graph;
  Interface interface;
  Session session;
};

} // namespace

std::vector<DeclaredTensor> declared(ArrayRef<onnx::ValueInfo> values) {
  std::vector<DeclaredTensor> tensors;
  for (const onnx::ValueInfo &value : values) {
    tensors.push_back({value.name.str(), onnx::dataTypeName(value.dataType)});
    for (const onnx::Dimension &dimension :
         value.shape.value_or(std::vector<onnx::Dimension>())) {
      if (dimension.size >= 0)
        tensors.back().shape.emplace_back(dimension.size);
      else
        tensors.back().shape.emplace_back(dimension.name.str());
    }
  }
  return tensors;
}

UnsupportedOperators unsupportedAmong(const onnx::Model &model,
                                      ArrayRef<const onnx::Node *> nodes) {
  UnsupportedOperators unsupported;
  DenseSet<const onnx::Function *> seen;
  for (const onnx::Node *root : nodes)
    forEachOperator(model, *root, seen, [&](const onnx::Node &node) {
      if (!operatorTable().contains(qualifiedName(node)))
        unsupported[qualifiedName(node)].push_back(node.label().str());
    });
  return unsupported;
}

Expected<OwningOpRef<ModuleOp>> importModel(onnx::Model &model,
                                            const ImportOptions &given,
                                            MLIRContext *context) {
  context->loadDialect<KerfDialect>();
  // Most models are imported once. A chain of broadcasts takes a round a link.
  constexpr int maxRounds = 6;
  Findings findings;
  ImportOptions options = given;
  for (int round = 1;; ++round) {
    OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
    Importer importer(model, options, findings, *module);
    if (Error error = importer.run()) {
      // A name hides its formula from the prover, so it is the last resort.
      if (!importer.hasLargeSizes() ||
          std::exchange(findings.namesLargeSizes, true))
        return within(model.path, std::move(error));
      llvm::consumeError(std::move(error));
      continue;
    }
    if (options.from.empty() && importer.addFixedSizes(options.dimensions))
      continue;
    auto rigid = findRigidExtents(modelIn(*module));
    if (rigid.empty() || round >= maxRounds)
      return module;
    findings.rigid.append(rigid);
  }
}

} // namespace kerf
