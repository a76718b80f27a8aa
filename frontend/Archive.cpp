#include "frontend/Archive.h"

#include "llvm/ADT/ScopeExit.h"

#include <minizip/unzip.h>

namespace kerf {
namespace {

/// The file that minizip believes it reads.
struct Cursor {
  StringRef bytes;
  uint64_t position = 0;
};

zlib_filefunc64_def functionsOver(Cursor &cursor) {
  return {.zopen64_file = [](void *self, const void *, int) { return self; },
          .zread_file = [](void *self, void *, void *to, uLong size) -> uLong {
            auto &[bytes, position] = *static_cast<Cursor *>(self);
            StringRef part = bytes.substr(position, size);
            llvm::copy(part, static_cast<char *>(to));
            position += part.size();
            return part.size();
          },
          .ztell64_file = [](void *self, void *) -> ZPOS64_T {
            return static_cast<Cursor *>(self)->position;
          },
          .zseek64_file = [](void *self, void *, ZPOS64_T offset,
                             int origin) -> long {
            auto &[bytes, position] = *static_cast<Cursor *>(self);
            position =
                offset + (origin == ZLIB_FILEFUNC_SEEK_CUR   ? position
                          : origin == ZLIB_FILEFUNC_SEEK_END ? bytes.size()
                                                             : 0);
            return position <= bytes.size() ? 0 : -1;
          },
          .zclose_file = [](void *, void *) { return 0; },
          .zerror_file = [](void *, void *) { return 0; },
          .opaque = &cursor};
}

/// Stops early at an error, which the caller sees in the size.
std::string inflateCurrent(unzFile zip, uint64_t size) {
  constexpr uint64_t maxChunk = 1 << 30;
  std::string contents(size, 0);
  size_t done = 0;
  for (int count = 1; count > 0 && done < size; done += std::max(count, 0))
    count = unzReadCurrentFile(zip, &contents[done],
                               std::min(size - done, maxChunk));
  contents.resize(done);
  return contents;
}

bool matches(StringRef contents, const unz_file_info64 &info) {
  // PyTorch can be told to write no checksums.
  return contents.size() == info.uncompressed_size &&
         (info.crc == 0 ||
          info.crc == crc32_z(0, contents.bytes_begin(), contents.size()));
}

} // namespace

Expected<Archive> unzip(StringRef bytes, TopFolder top) {
  // PyTorch compresses nothing, but a user may have zipped its files anew.
  constexpr uint64_t maxGrowth = 16, slack = 1 << 28;
  uint64_t room = maxGrowth * bytes.size() + slack;
  Cursor cursor{bytes};
  zlib_filefunc64_def functions = functionsOver(cursor);
  unzFile zip = unzOpen2_64("", &functions);
  if (!zip)
    return makeError("this zip archive, such as a .pt2 file, a checkpoint or "
                     "an .npz file, has no directory at its end; it is cut off "
                     "or damaged");
  llvm::scope_exit closing([&] { unzClose(zip); });

  Archive archive;
  for (int status = unzGoToFirstFile(zip); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip)) {
    unz_file_info64 info;
    std::array<char, 1024> name{};
    if (status != UNZ_OK ||
        unzGetCurrentFileInfo64(zip, &info, name.data(), name.size() - 1,
                                nullptr, 0, nullptr, 0) != UNZ_OK ||
        unzOpenCurrentFile(zip) != UNZ_OK)
      return makeError("the zip archive is cut off or damaged");
    StringRef path = name.data();
    if (llvm::SaturatingAdd<uint64_t>(info.uncompressed_size, 1) > room)
      return makeError(
          "'{}' would unpack to {} bytes, far more than the archive has", path,
          info.uncompressed_size);
    room -= info.uncompressed_size + 1;
    StringRef contents = info.compression_method == 0
                             ? bytes.substr(unzGetCurrentFileZStreamPos64(zip),
                                            info.uncompressed_size)
                             : archive.inflated.emplace_back(
                                   inflateCurrent(zip, info.uncompressed_size));
    unzCloseCurrentFile(zip);
    if (!matches(contents, info))
      return makeError(
          "the zip archive is damaged: '{}' does not match its checksum", path);
    archive.files[top == TopFolder::Drop && path.contains('/')
                      ? path.split('/').second
                      : path] = contents;
  }
  return archive;
}

} // namespace kerf
