#include "codegen/Link.h"

#include "codegen/Embedded.h"
#include "codegen/Lowering.h"
#include "codegen/Program.h"
#include "ir/Evaluator.h"

#include "lld/Common/Driver.h"
#include "llvm/BinaryFormat/ELF.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

namespace kerf {
namespace {

/// Writes an object file that holds just the weights. LLVM's own writer would
/// need them all in memory; this computes one at a time, and streams it out.
Error writeWeights(func::FuncOp model, const Target &target,
                   llvm::raw_ostream &out) {
  using namespace llvm::ELF;
  WeightLayout layout(model);
  // The symbol's name is at 1, and the sections' share the one after it.
  std::string names = formatText("_{}_.rodata.weights_", WeightLayout::symbol);
  std::ranges::replace(names, '_', '\0');
  auto sectionName = Elf64_Word(WeightLayout::symbol.size() + 2);
  enum : uint8_t { Nothing, Weights, Symbols, Names, SectionCount };

  struct {
    Elf64_Ehdr header;
    Elf64_Shdr sections[SectionCount];
    Elf64_Sym symbols[2];
  } front{};
  front.header = {
      .e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_REL,
      .e_machine = Elf64_Half(target.isX86() ? EM_X86_64 : EM_AARCH64),
      .e_version = EV_CURRENT,
      .e_shoff = sizeof front.header,
      .e_ehsize = sizeof front.header,
      .e_shentsize = sizeof(Elf64_Shdr),
      .e_shnum = SectionCount,
      .e_shstrndx = Names};
  front.sections[Weights] = {.sh_name = sectionName,
                             .sh_type = SHT_PROGBITS,
                             .sh_flags = SHF_ALLOC,
                             .sh_offset = WeightLayout::alignment,
                             .sh_size = Elf64_Xword(layout.bytes),
                             .sh_addralign = WeightLayout::alignment};
  front.sections[Symbols] = {.sh_type = SHT_SYMTAB,
                             .sh_offset = sizeof front - sizeof front.symbols,
                             .sh_size = sizeof front.symbols,
                             .sh_link = Names,
                             .sh_info = 1,
                             .sh_entsize = sizeof(Elf64_Sym)};
  front.sections[Names] = {.sh_type = SHT_STRTAB,
                           .sh_offset = sizeof front,
                           .sh_size = names.size()};
  front.symbols[1] = {
      .st_name = 1, .st_other = STV_HIDDEN, .st_shndx = Weights};
  front.symbols[1].setBindingAndType(STB_GLOBAL, STT_OBJECT);
  out.write(reinterpret_cast<const char *>(&front), sizeof front) << names;

  auto padTo = [&](int64_t offset) {
    out.write_zeros(WeightLayout::alignment + offset - out.tell());
  };
  for (auto [weight, offset] : layout.offsets) {
    KERF_TRY(Literal elements, Evaluator().evaluate(weight));
    padTo(offset);
    out.write(elements.data(), elements.byteSize());
  }
  padTo(layout.bytes);
  return Error::success();
}

Error runLinker(ArrayRef<std::string> arguments) {
  static std::mutex oneAtATime; // lld has global state.
  std::scoped_lock lock(oneAtATime);
  SmallVector<const char *> pointers = llvm::map_to_vector(
      arguments, [](const std::string &text) { return text.c_str(); });
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  if (lld::lldMain(pointers, stream, stream, {{lld::Gnu, &lld::elf::link}})
          .retCode != 0)
    return makeError("linking failed: {}", StringRef(messages).trim());
  return Error::success();
}

} // namespace

Error writeLibrary(func::FuncOp model, const Target &target, StringRef name,
                   PendingFile &library) {
  llvm::LLVMContext context;
  KERF_TRY(auto module, generateProgram(model, target, context));
  KERF_TRY(std::string code,
           emitMachineCode(*module, target, llvm::CodeGenFileType::ObjectFile));
  KERF_TRY(PendingFile weights, PendingFile::temporary("o"));
  KERF_CHECK(weights.write([&](llvm::raw_ostream &out) {
    return writeWeights(model, target, out);
  }));

  std::vector<std::string> arguments{
      "ld.lld",
      "-shared",
      "-Bsymbolic",
      "--no-undefined",
      "--eh-frame-hdr",
      "--threads=1",
      "-z",
      "noexecstack",
      "-z",
      "now",
      formatText("--defsym=kerf_open_{}=kerf_open", name),
      "-o",
      library.path()};
  RuntimeFiles runtime = runtimeFilesFor(target);
  std::vector<PendingFile> parts;
  for (StringRef bytes :
       {StringRef(code), runtime.object, runtime.libcStub, runtime.libmStub}) {
    KERF_TRY(PendingFile part, PendingFile::temporary("o"));
    KERF_CHECK(part.write(bytes));
    arguments.push_back(part.path());
    parts.push_back(std::move(part));
  }
  arguments.push_back(weights.path());
  return runLinker(arguments);
}

} // namespace kerf
