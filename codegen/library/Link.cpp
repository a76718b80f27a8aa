#include "codegen/library/Link.h"

#include "codegen/library/Embedded.h"
#include "codegen/library/Lowering.h"
#include "codegen/library/Weights.h"

#include "lld/Common/Driver.h"
#include "llvm/ObjCopy/ConfigManager.h"
#include "llvm/ObjCopy/ObjCopy.h"
#include "llvm/Object/ArchiveWriter.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

namespace kerf {
namespace {

/// `inputs` are the contents of objects, libraries and scripts.
Expected<std::string> runLinker(std::vector<std::string> arguments,
                                ArrayRef<StringRef> inputs, StringRef name) {
  KERF_TRY(PendingFile linked, PendingFile::temporary("so"));
  arguments.insert(arguments.begin(),
                   {"ld.lld", "--threads=1", "-o", linked.path(),
                    formatText("--defsym=kerf_open_{}=kerf_open", name)});
  std::vector<PendingFile> files;
  for (StringRef bytes : inputs) {
    KERF_TRY(PendingFile file, PendingFile::temporary("o"));
    KERF_CHECK(file.write(bytes));
    arguments.push_back(file.path());
    files.push_back(std::move(file));
  }

  static std::mutex oneAtATime; // lld has global state.
  std::scoped_lock lock(oneAtATime);
  SmallVector<const char *> pointers = llvm::map_to_vector(
      arguments, [](const std::string &text) { return text.c_str(); });
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  if (lld::lldMain(pointers, stream, stream, {{lld::Gnu, &lld::elf::link}})
          .retCode != 0)
    return makeError("linking failed: {}", StringRef(messages).trim());
  KERF_TRY(auto bytes, mapFile(linked.path()));
  return bytes->getBuffer().str();
}

/// Every model has the same symbols. Its own become local, and those of the C
/// API weak: any model's will do, as they only dispatch.
Expected<std::string> isolateSymbols(StringRef object) {
  llvm::objcopy::ConfigManager config;
  config.ELF.LocalizeHidden = true;
  config.Common.Weaken = true;
  KERF_TRY(auto binary, llvm::object::createBinary({object, ""}));
  std::string isolated;
  llvm::raw_string_ostream stream(isolated);
  KERF_CHECK(llvm::objcopy::executeObjcopyOnBinary(config, *binary, stream));
  return isolated;
}

Expected<std::string> archiveOf(StringRef object) {
  llvm::NewArchiveMember member({object, "model.o"});
  KERF_TRY(auto archive, llvm::writeArchiveToBuffer(
                             member, llvm::SymtabWritingMode::NormalSymtab,
                             llvm::object::Archive::K_GNU,
                             /*Deterministic=*/true, /*Thin=*/false));
  return archive->getBuffer().str();
}

} // namespace

Error writeLibrary(ArrayRef<Program> programs, const LinkOptions &options,
                   PendingFile &library) {
  // What all programs can count on.
  const Target &target = programs.back().target;
  WeightBlock block = weightsOf(programs);
  // The shares of the time at which there is LLVM IR, and machine code.
  const double generated = target.gpu ? 0.85 : 0.25,
               emitted = target.gpu ? 0.9 : 0.65;
  llvm::LLVMContext context;
  KERF_TRY(auto module, generateLibrary(programs, block, context,
                                        options.progress.part(0, generated)));
  KERF_CHECK(options.progress(generated));
  KERF_TRY(std::string code,
           emitMachineCode(*module, target, llvm::CodeGenFileType::ObjectFile));
  RuntimeFiles runtime = runtimeFilesFor(target);
  WeightWriter weights(block, target);
  std::string placeholder = weights.placeholder();
  Progress rest = options.progress.part(emitted, 1);

  if (options.isStatic) {
    KERF_TRY(std::string object,
             runLinker({"--relocatable"}, {code, runtime.object, placeholder},
                       options.name));
    KERF_TRY(object, isolateSymbols(object));
    KERF_TRY(std::string archive, archiveOf(object));
    return library.write([&](llvm::raw_ostream &out) {
      return weights.writeArchive(std::move(archive), object.size(), out, rest);
    });
  }
  std::string script =
      formatText("SECTIONS {{ {0} : {{ *({0}) }} }} INSERT BEFORE .comment",
                 WeightWriter::section);
  SmallVector<StringRef> inputs{code, runtime.object, placeholder, script};
  llvm::append_range(inputs, runtime.glibcStubs);
  KERF_TRY(
      std::string linked,
      runLinker({"-shared", "-Bsymbolic", "--no-undefined", "--eh-frame-hdr",
                 "-znoexecstack", "-znow", "--soname=" + options.soname},
                inputs, options.name));
  return library.write([&](llvm::raw_ostream &out) {
    return weights.writeShared(std::move(linked), out, rest);
  });
}

} // namespace kerf
