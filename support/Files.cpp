#include "support/Files.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kerf {

namespace fs = llvm::sys::fs;

static Error cannotWrite(StringRef path, std::error_code code) {
  return makeError("{}: cannot write: {}", path, code.message());
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> mapFile(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!buffer)
    return makeError("{}: cannot read: {}", path, buffer.getError().message());
  return std::move(*buffer);
}

PendingFile::PendingFile(StringRef destination, StringRef draft)
    : destination(destination), draft(draft) {}

Expected<PendingFile> PendingFile::create(StringRef destination) {
  // Renaming would replace a device such as /dev/null, not write to it.
  if (fs::exists(destination) && !fs::is_regular_file(destination))
    return makeError("{}: cannot write: it is not a regular file", destination);
  SmallString<128> draft(llvm::sys::path::parent_path(destination));
  SmallString<32> name;
  fs::createUniquePath(".kerf-%%%%%%%%%%%%", name, /*MakeAbsolute=*/false);
  llvm::sys::path::append(draft, name);
  std::error_code code;
  llvm::raw_fd_ostream(draft, code, fs::CD_CreateNew).flush();
  if (code)
    return cannotWrite(destination, code);
  return PendingFile(destination, draft);
}

Expected<PendingFile> PendingFile::temporary(StringRef suffix) {
  SmallString<128> draft;
  if (std::error_code code = fs::createTemporaryFile("kerf", suffix, draft))
    return cannotWrite("the temporary folder", code);
  return PendingFile(draft, draft);
}

PendingFile::~PendingFile() {
  if (!draft.empty())
    std::remove(draft.c_str());
}

Error PendingFile::write(function_ref<Error(llvm::raw_ostream &)> contents) {
  std::error_code code;
  llvm::raw_fd_ostream stream(draft, code);
  if (code)
    return cannotWrite(destination, code);
  Error error = contents(stream);
  stream.close();
  code = stream.error();
  stream.clear_error();
  if (error || !code)
    return error;
  return cannotWrite(destination, code);
}

Error PendingFile::write(StringRef contents) {
  return write([&](llvm::raw_ostream &stream) {
    stream << contents;
    return Error::success();
  });
}

Error PendingFile::commit() {
  if (std::error_code code = fs::rename(draft, destination))
    return cannotWrite(destination, code);
  draft.clear();
  return Error::success();
}

Error writeFile(StringRef path, StringRef contents) {
  KERF_TRY(PendingFile file, PendingFile::create(path));
  KERF_CHECK(file.write(contents));
  return file.commit();
}

} // namespace kerf
