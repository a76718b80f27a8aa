#include "codegen/library/Weights.h"

#include "ir/evaluate/Evaluator.h"

#include "llvm/BinaryFormat/ELF.h"

#include <span>

namespace kerf {

namespace elf = llvm::ELF;

WeightWriter::WeightWriter(const WeightBlock &block, const Target &target)
    : block(block), machine(target.isX86() ? elf::EM_X86_64 : elf::EM_AARCH64) {
  // Aligned to huge pages, large weights can be mapped by them.
  constexpr int64_t hugePage = 2 << 20;
  alignment = block.bytes >= 16 * hugePage ? hugePage
              : target.isX86()             ? 4 << 10
                                           : 64 << 10;
}

std::string WeightWriter::placeholder() const {
  // The symbol's name is at 1, and the sections' share the one after it.
  std::string names = formatText("_{}_{}_", WeightBlock::symbol, section);
  std::ranges::replace(names, '_', '\0');
  auto sectionName = elf::Elf64_Word(WeightBlock::symbol.size() + 2);
  enum : uint8_t { Nothing, Weights, Symbols, Names, SectionCount };

  struct {
    elf::Elf64_Ehdr header;
    elf::Elf64_Shdr sections[SectionCount];
    elf::Elf64_Sym symbols[2];
  } front{};
  front.header = {.e_ident = {0x7f, 'E', 'L', 'F', elf::ELFCLASS64,
                              elf::ELFDATA2LSB, elf::EV_CURRENT},
                  .e_type = elf::ET_REL,
                  .e_machine = machine,
                  .e_version = elf::EV_CURRENT,
                  .e_shoff = sizeof front.header,
                  .e_ehsize = sizeof front.header,
                  .e_shentsize = sizeof(elf::Elf64_Shdr),
                  .e_shnum = SectionCount,
                  .e_shstrndx = Names};
  front.sections[Weights] = {.sh_name = sectionName,
                             .sh_type = elf::SHT_PROGBITS,
                             .sh_flags = elf::SHF_ALLOC,
                             .sh_size = 1,
                             .sh_addralign = alignment};
  front.sections[Symbols] = {.sh_type = elf::SHT_SYMTAB,
                             .sh_offset = sizeof front - sizeof front.symbols,
                             .sh_size = sizeof front.symbols,
                             .sh_link = Names,
                             .sh_info = 1,
                             .sh_entsize = sizeof(elf::Elf64_Sym)};
  front.sections[Names] = {.sh_type = elf::SHT_STRTAB,
                           .sh_offset = sizeof front,
                           .sh_size = names.size()};
  front.symbols[1] = {
      .st_name = 1, .st_other = elf::STV_HIDDEN, .st_shndx = Weights};
  front.symbols[1].setBindingAndType(elf::STB_GLOBAL, elf::STT_OBJECT);
  return std::string(reinterpret_cast<const char *>(&front), sizeof front) +
         names;
}

/// Changes the placeholder's entry in the ELF file that starts at `file`.
static elf::Elf64_Shdr relocateSection(char *file, uint64_t offset,
                                       uint64_t size) {
  elf::Elf64_Ehdr header;
  std::memcpy(&header, file, sizeof header);
  auto placeOf = [&](size_t number) {
    return file + header.e_shoff + number * sizeof(elf::Elf64_Shdr);
  };
  elf::Elf64_Shdr names, entry;
  std::memcpy(&names, placeOf(header.e_shstrndx), sizeof names);
  for (size_t number = 0; number < header.e_shnum; ++number) {
    std::memcpy(&entry, placeOf(number), sizeof entry);
    if (StringRef(file + names.sh_offset + entry.sh_name) !=
        WeightWriter::section)
      continue;
    entry.sh_offset = offset;
    entry.sh_size = size;
    std::memcpy(placeOf(number), &entry, sizeof entry);
    return entry;
  }
  llvm_unreachable("the placeholder was linked");
}

Error WeightWriter::writeShared(std::string linked, llvm::raw_ostream &out,
                                const Progress &progress) const {
  uint64_t start = llvm::alignTo(linked.size(), alignment);
  [[maybe_unused]] elf::Elf64_Shdr entry =
      relocateSection(linked.data(), start, size());
  const auto &header = *reinterpret_cast<elf::Elf64_Ehdr *>(linked.data());
  elf::Elf64_Phdr &segment = *std::ranges::max_element(
      std::span(reinterpret_cast<elf::Elf64_Phdr *>(&linked[header.e_phoff]),
                header.e_phnum),
      {}, &elf::Elf64_Phdr::p_vaddr);
  assert(segment.p_vaddr == entry.sh_addr && segment.p_memsz == 1 &&
         "the weights come last, in a segment of their own");
  segment.p_offset = start;
  segment.p_filesz = segment.p_memsz = size();
  return append(start, out << linked, progress);
}

Error WeightWriter::writeArchive(std::string archive, size_t objectBytes,
                                 llvm::raw_ostream &out,
                                 const Progress &progress) const {
  // Beyond this, a program's code could not reach its data.
  constexpr uint64_t maxBytes = 2000 << 20;
  if (size() > maxBytes)
    return makeError("the weights take {} bytes, but a static library can hold "
                     "{}; write a shared library",
                     size(), maxBytes);
  // A member is padded to an even size. Its header ends with that size, in ten
  // places, and two more bytes.
  size_t member = archive.size() - llvm::alignTo(objectBytes, 2);
  uint64_t offset = llvm::alignTo(objectBytes, 64);
  relocateSection(&archive[member], offset, size());
  archive.replace(member - 12, 10, formatText("{0:<10}", offset + size()));
  KERF_CHECK(append(member + offset, out << archive, progress));
  out << (size() % 2 ? "\n" : "");
  return Error::success();
}

Error WeightWriter::append(uint64_t start, llvm::raw_ostream &out,
                           const Progress &progress) const {
  auto padTo = [&](uint64_t offset) {
    out.write_zeros(start + offset - out.tell());
  };
  for (auto [weight, offset] : block.stored) {
    KERF_CHECK(progress(double(offset) / double(size())));
    KERF_TRY(Literal elements, Evaluator().evaluate(weight));
    padTo(offset);
    out.write(elements.data(), elements.byteSize());
  }
  padTo(size());
  return Error::success();
}

} // namespace kerf
