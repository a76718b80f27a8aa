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

constexpr StringLiteral weightSection = ".weights";

/// The linker would hold the weights in memory twice. So it links this, an
/// object with one byte of them, and they are added to the library afterwards.
std::string placeholderFor(const Target &target, uint64_t alignment) {
  using namespace llvm::ELF;
  // The symbol's name is at 1, and the sections' share the one after it.
  std::string names =
      formatText("_{}_{}_", WeightLayout::symbol, weightSection);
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
                             .sh_size = 1,
                             .sh_addralign = alignment};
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
  return std::string(reinterpret_cast<const char *>(&front), sizeof front) +
         names;
}

/// Writes `linked`, with its last segment moved to the end and grown to hold
/// the weights. These are computed one at a time.
Error writeWithWeights(std::string linked, const WeightLayout &layout,
                       uint64_t alignment, llvm::raw_ostream &out) {
  using namespace llvm::ELF;
  const auto &header = *reinterpret_cast<Elf64_Ehdr *>(linked.data());
  MutableArrayRef segments(
      reinterpret_cast<Elf64_Phdr *>(&linked[header.e_phoff]), header.e_phnum);
  MutableArrayRef sections(
      reinterpret_cast<Elf64_Shdr *>(&linked[header.e_shoff]), header.e_shnum);
  Elf64_Phdr &segment =
      *llvm::max_element(segments, [](const auto &a, const auto &b) {
        return a.p_vaddr < b.p_vaddr;
      });
  Elf64_Shdr &section =
      *llvm::max_element(sections, [](const auto &a, const auto &b) {
        return a.sh_addr < b.sh_addr;
      });
  assert(segment.p_vaddr == section.sh_addr && segment.p_memsz == 1 &&
         "the weights come last, in a segment of their own");
  uint64_t start = llvm::alignTo(linked.size(), alignment);
  segment.p_offset = section.sh_offset = start;
  segment.p_filesz = segment.p_memsz = section.sh_size =
      std::max<int64_t>(layout.bytes, 1);
  out << linked;

  auto padTo = [&](uint64_t offset) {
    out.write_zeros(start + offset - out.tell());
  };
  for (auto [weight, offset] : layout.offsets) {
    KERF_TRY(Literal elements, Evaluator().evaluate(weight));
    padTo(offset);
    out.write(elements.data(), elements.byteSize());
  }
  padTo(section.sh_size);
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
                   PendingFile &library, ArrayRef<func::FuncOp> versions) {
  llvm::LLVMContext context;
  KERF_TRY(auto module, generateProgram(model, target, context, versions));
  KERF_TRY(std::string code,
           emitMachineCode(*module, target, llvm::CodeGenFileType::ObjectFile));
  // Aligned to huge pages, large weights can be mapped by them.
  constexpr int64_t hugePage = 2 << 20;
  WeightLayout layout(model);
  uint64_t alignment = layout.bytes >= 16 * hugePage ? hugePage
                       : target.isX86()              ? 4 << 10
                                                     : 64 << 10;
  std::string placeholder = placeholderFor(target, alignment);
  std::string script = formatText(
      "SECTIONS {{ {0} : {{ *({0}) } } INSERT BEFORE .comment", weightSection);
  KERF_TRY(PendingFile linked, PendingFile::temporary("so"));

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
      linked.path()};
  RuntimeFiles runtime = runtimeFilesFor(target);
  std::vector<PendingFile> parts;
  for (StringRef bytes :
       {StringRef(code), runtime.object, runtime.libcStub, runtime.libmStub,
        StringRef(placeholder), StringRef(script)}) {
    KERF_TRY(PendingFile part, PendingFile::temporary("o"));
    KERF_CHECK(part.write(bytes));
    arguments.push_back(part.path());
    parts.push_back(std::move(part));
  }
  KERF_CHECK(runLinker(arguments));
  KERF_TRY(auto bytes, mapFile(linked.path()));
  return library.write([&](llvm::raw_ostream &out) {
    return writeWithWeights(bytes->getBuffer().str(), layout, alignment, out);
  });
}

} // namespace kerf
