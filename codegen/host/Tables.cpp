// The constant tables of runtime/Program.h.

#include "codegen/host/Host.h"
#include "codegen/library/Description.h"
#include "ir/State.h"
#include "runtime/Program.h"

#include "llvm/IR/Constants.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

namespace kerf {
namespace {

using llvm::Constant;

class TableBuilder {
public:
  explicit TableBuilder(llvm::Module &module)
      : module(module), context(module.getContext()) {}

  Constant *integer(int64_t value, unsigned bits = 64) {
    return llvm::ConstantInt::getSigned(llvm::IntegerType::get(context, bits),
                                        value);
  }
  Constant *null() {
    return Constant::getNullValue(llvm::PointerType::get(context, 0));
  }
  Constant *record(ArrayRef<Constant *> fields) {
    return llvm::ConstantStruct::getAnon(context, fields);
  }
  llvm::GlobalVariable *global(Constant *value) {
    return new llvm::GlobalVariable(module, value->getType(),
                                    /*isConstant=*/true,
                                    llvm::GlobalValue::PrivateLinkage, value);
  }
  Constant *text(StringRef value) {
    return global(llvm::ConstantDataArray::getString(context, value));
  }
  /// An array, which is laid out like a record of its elements.
  template <typename Range, typename Function>
  Constant *list(Range &&range, Function element) {
    SmallVector<Constant *> elements;
    for (auto &&item : range)
      elements.push_back(element(item));
    return global(record(elements));
  }

  Constant *symbols(ArrayRef<SymInt> shape) {
    return list(shape, [&](const SymInt &n) {
      return n.isConstant() ? null() : text(formatText("{}", n));
    });
  }
  Constant *typical(ArrayRef<SymInt> shape) {
    return list(shape, [&](const SymInt &n) { return integer(n.typical()); });
  }

  Constant *tensorInfos(ArrayRef<Port> ports) {
    return list(ports, [&](const Port &port) {
      return record({text(port.name), integer(port.dtype, 32),
                     integer(std::ssize(port.shape), 32),
                     list(port.shape,
                          [&](const SymInt &n) {
                            return integer(n.constant().value_or(-1));
                          }),
                     symbols(port.shape), typical(port.shape)});
    });
  }

  Constant *partTable(const StatePart &part) {
    Constant *initial = null();
    if (part.initial) {
      Literal elements = llvm::cantFail(Literal::fromAttribute(part.initial));
      initial = global(llvm::ConstantDataArray::getString(
          context, StringRef(elements.data(), elements.byteSize()),
          /*AddNull=*/false));
    }
    return record({integer(part.input, 32), integer(part.output, 32),
                   integer(part.heldAxis.value_or(-1), 32),
                   integer(part.isReplaced, 32), symbols(part.start),
                   typical(part.start), initial});
  }

  Constant *weights() {
    auto *declared = new llvm::GlobalVariable(
        module, llvm::Type::getInt8Ty(context), /*isConstant=*/true,
        llvm::GlobalValue::ExternalLinkage, nullptr, WeightBlock::symbol);
    declared->setVisibility(llvm::GlobalValue::HiddenVisibility);
    return declared;
  }

  /// The `DeviceProgram` of runtime/cuda/Program.h.
  Constant *deviceProgram(ArrayRef<cuda::Kernel> kernels, const Gpu &gpu,
                          bool hasPtx) {
    SmallVector<StringRef> faultNodes;
    Constant *records = list(kernels, [&](const cuda::Kernel &kernel) {
      auto firstFault = std::ssize(faultNodes);
      llvm::append_range(faultNodes, kernel.faultNodes);
      Constant *source = text(kernel.source);
      auto image = [&](StringRef bytes) -> Constant * {
        llvm::GlobalVariable *image = global(
            record({source, integer(std::ssize(bytes)),
                    llvm::ConstantDataArray::getString(context, bytes)}));
        image->setAlignment(llvm::Align(16));
        return image;
      };
      const cuda::BlockShape &block = kernel.block;
      return record(
          {text(kernel.name), integer(block.threads),
           integer(block.sharedBytes), integer(firstFault),
           integer(block.clusterBlocks), integer(block.phases),
           integer(block.isPersistent), integer(std::ssize(kernel.views)),
           kernel.views.empty() ? null()
                                : module.getFunction(kernel.describer()),
           image(kernel.cubin), hasPtx ? image(kernel.ptx) : null()});
    });
    return global(
        record({integer(std::ssize(kernels)), integer(gpu.architecture),
                integer(gpu.hasWarpgroups), integer(gpu.startsEarly()),
                integer(std::ssize(faultNodes)), records,
                list(faultNodes, [&](StringRef node) { return text(node); })}));
  }

private:
  llvm::Module &module;
  llvm::LLVMContext &context;
};

} // namespace

static std::string programSymbol(size_t number) {
  return formatText("kerfProgram{}", number);
}

static void publish(llvm::GlobalVariable *table, StringRef name) {
  table->setName(name);
  table->setLinkage(llvm::GlobalValue::ExternalLinkage);
  table->setVisibility(llvm::GlobalValue::HiddenVisibility);
}

void addProgramTable(llvm::Module &module, size_t number, const Target &target,
                     const KernelCode &code) {
  TableBuilder table(module);
  SmallVector<Constant *> features = llvm::map_to_vector(
      target.features, [&](StringRef feature) { return table.text(feature); });
  features.push_back(table.null());
  publish(table.global(table.record({
              table.text(target.architecture()),
              table.global(table.record(features)),
              target.gpu ? table.deviceProgram(code.onDevice, *target.gpu,
                                               /*hasPtx=*/number == 0)
                         : table.list(code.symbols,
                                      [&](StringRef name) {
                                        return module.getFunction(name);
                                      }),
              module.getFunction("measure"),
              module.getFunction("execute"),
          })),
          programSymbol(number));
}

void addManifest(llvm::Module &module, ArrayRef<Program> programs,
                 ArrayRef<KernelCode> code, const WeightBlock &weights) {
  TableBuilder table(module);
  func::FuncOp model = programs.front().model();
  int64_t slotCount = 0; // Programs differ in their chains.
  for (const Program &program : programs)
    slotCount = std::max(slotCount, MemoryLayout(program.model()).slotCount);
  SmallVector<SymInt> dimensions = dimensionsOf(model);
  SmallVector<StatePart> state = stateOf(model);
  SmallVector<int64_t> partOfTensor(
      model.getNumArguments() + model.getNumResults(), -1);
  for (auto [number, part] : llvm::enumerate(state))
    partOfTensor[part.input] =
        partOfTensor[model.getNumArguments() + part.output] = int64_t(number);
  llvm::GlobalVariable *manifest = table.global(table.record({
      table.integer(model.getNumArguments()),
      table.integer(model.getNumResults()),
      table.integer(std::ssize(dimensions)),
      table.integer(std::ssize(allDimensionsOf(model))),
      table.integer(std::ssize(kernelsOf(model))),
      table.integer(slotCount),
      table.integer(MemoryLayout(model).waitsForData),
      table.tensorInfos(inputsOf(model)),
      table.tensorInfos(outputsOf(model)),
      table.list(dimensions,
                 [&](const SymInt &dimension) {
                   const Atom &symbol = *dimension.asAtom();
                   return table.record({table.text(symbol.name),
                                        table.integer(symbol.sizes.min),
                                        table.integer(symbol.sizes.max)});
                 }),
      table.weights(),
      table.integer(weights.bytes),
      table.integer(std::ssize(programs)),
      table.list(llvm::seq(programs.size()),
                 [&](size_t number) {
                   return module.getNamedGlobal(programSymbol(number));
                 }),
      table.integer(std::ssize(state)),
      table.list(state,
                 [&](const StatePart &part) { return table.partTable(part); }),
      table.list(partOfTensor,
                 [&](int64_t part) { return table.integer(part); }),
      table.list(llvm::seq(model.getNumResults()),
                 [&](unsigned output) {
                   std::optional<unsigned> input =
                       inputOverwrittenBy(model, output);
                   return table.integer(input ? int64_t(*input) : -1);
                 }),
  }));
  publish(manifest, "kerfManifest");

  std::string json = formatText(
      "{}", llvm::json::Value(describeLibrary(programs, weights, code)));
  // It lies between the code and its constants. In whole blocks, it seldom
  // moves them apart, and the tuner can see that two schedules make the same
  // code.
  constexpr size_t block = 256;
  json.resize(llvm::alignTo(json.size(), block), ' ');
  llvm::GlobalVariable *description =
      table.global(llvm::ConstantDataArray::getString(module.getContext(), json,
                                                      /*AddNull=*/false));
  description->setName("kerfDescription");
  description->setSection(KERF_DESCRIPTION_SECTION);
  llvm::appendToUsed(module, description);
}

} // namespace kerf
