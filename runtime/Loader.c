#include "runtime/Loader.h"

#include "runtime/Handles.h"
#include "runtime/Program.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
enum { HostMachine = EM_X86_64 };
#else
enum { HostMachine = EM_AARCH64 };
#endif

/// Libraries of every release accept it. Later functions see for themselves
/// what a library has.
enum { OldestAbiVersion = 1 };

static bool fits(uint64_t offset, uint64_t length, size_t size) {
  return offset <= size && length <= size - offset;
}

kerf_status kerfFindDescription(const char *bytes, size_t size,
                                const char **text, size_t *length,
                                kerf_error *error) {
  Elf64_Ehdr header;
  if (size < sizeof header || memcmp(bytes, ELFMAG, SELFMAG) != 0)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "the file is %s; wanted a library that Kerf compiled",
                    size == 0 ? "empty" : "not a shared library");
  memcpy(&header, bytes, sizeof header);
  bool isWhole =
      fits(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), size) &&
      header.e_shstrndx < header.e_shnum;
  for (size_t i = 0; isWhole && i < header.e_shnum; ++i) {
    Elf64_Shdr section;
    memcpy(&section, bytes + header.e_shoff + i * sizeof section,
           sizeof section);
    isWhole = section.sh_type == SHT_NOBITS ||
              fits(section.sh_offset, section.sh_size, size);
  }
  if (!isWhole)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "the library is cut off at %zu bytes, or damaged", size);

  const char *table = bytes + header.e_shoff;
  Elf64_Shdr names, section;
  memcpy(&names, table + header.e_shstrndx * sizeof names, sizeof names);
  for (size_t i = 0; i < header.e_shnum; ++i) {
    memcpy(&section, table + i * sizeof section, sizeof section);
    uint64_t name = names.sh_offset + section.sh_name;
    size_t nameBytes = sizeof KERF_DESCRIPTION_SECTION;
    if (fits(name, nameBytes, size) &&
        fits(section.sh_offset, section.sh_size, size) &&
        memcmp(bytes + name, KERF_DESCRIPTION_SECTION, nameBytes) == 0) {
      *text = bytes + section.sh_offset;
      *length = section.sh_size;
      return KERF_OK;
    }
  }
  return kerfFail(error, KERF_INVALID_ARGUMENT,
                  "the library was not compiled by Kerf");
}

/// dlopen would crash on a cut-off file, and run the code of a stranger's.
static kerf_status checkFile(const char *path, kerf_error *error) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  struct stat status = {0};
  const char *bytes = MAP_FAILED;
  // glibc exports fstat itself only from 2.33 on.
  if (file >= 0 && syscall(SYS_fstat, file, &status) == 0)
    bytes = mmap(NULL, status.st_size + 1, PROT_READ, MAP_PRIVATE, file, 0);
  int cause = S_ISDIR(status.st_mode) ? EISDIR : errno;
  if (file >= 0)
    close(file);
  if (bytes == MAP_FAILED)
    return kerfFail(error, KERF_INVALID_ARGUMENT, "cannot read: %s",
                    strerror(cause));

  const char *text = NULL;
  size_t length = 0;
  kerf_status result =
      kerfFindDescription(bytes, status.st_size, &text, &length, error);
  if (result == KERF_OK &&
      ((const Elf64_Ehdr *)bytes)->e_machine != HostMachine)
    result = kerfFail(error, KERF_UNSUPPORTED_DEVICE,
                      "the library was compiled for another architecture");
  munmap((void *)bytes, status.st_size + 1);
  return result;
}

/// Of a file system that forbids code, dlopen says only "failed to map
/// segment".
static const char *causeOfFailedLoad(const char *path) {
  const char *cause = dlerror();
  struct statvfs fileSystem;
  if (statvfs(path, &fileSystem) == 0 && (fileSystem.f_flag & ST_NOEXEC))
    return "its file system is mounted noexec, so no library can be loaded "
           "from it; move the library, or if this is the temporary folder, set "
           "TMPDIR to another";
  return cause;
}

/// dlopen answers a name that it has open with the old library, even if the
/// file was replaced since. So each load spells the path anew, with a serial
/// number in binary: "./" for a one and "/" for a zero.
static void spellAnew(const char *path, char *spelling, size_t room) {
  static atomic_ullong loads;
  size_t used = snprintf(spelling, room, "%s", path[0] == '/' ? "/" : "./");
  for (uint64_t serial = ++loads; serial != 0; serial >>= 1)
    used +=
        snprintf(spelling + used, room - used, "%s", serial & 1 ? "./" : "/");
  // At the path's own start, those would read as more digits.
  while (path[0] == '/' || (path[0] == '.' && path[1] == '/'))
    ++path;
  snprintf(spelling + used, room - used, "%s", path);
}

static bool isInName(char c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') ||
         (c >= 'a' && c <= 'z');
}

/// dlopen would replace it, and so open another file than was checked.
static bool hasLoaderToken(const char *path) {
  static const char *const tokens[] = {"$ORIGIN", "${ORIGIN}", "$LIB",
                                       "${LIB}",  "$PLATFORM", "${PLATFORM}"};
  for (const char *at = path; *at; ++at)
    for (size_t i = 0; i < sizeof tokens / sizeof *tokens; ++i) {
      size_t length = strlen(tokens[i]);
      if (strncmp(at, tokens[i], length) == 0 &&
          (at[1] == '{' || !isInName(at[length])))
        return true;
    }
  return false;
}

kerf_status kerfLoad(const char *path, const kerf_options *options,
                     LoadedLibrary *library, kerf_error *error) {
  *library = (LoadedLibrary){0};
  if (hasLoaderToken(path))
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "the system's loader would expand the $ in this path; "
                    "move the library to one without it");
  kerf_status status = checkFile(path, error);
  if (status != KERF_OK)
    return status;
  char spelling[PATH_MAX + 256];
  spellAnew(path, spelling, sizeof spelling);
  library->handle = dlopen(spelling, RTLD_NOW | RTLD_LOCAL);
  __typeof__(kerf_open) *openModel =
      library->handle ? dlsym(library->handle, "kerf_open") : NULL;
  status = openModel
               ? openModel(OldestAbiVersion, options, &library->model, error)
               : kerfFail(error, KERF_INVALID_ARGUMENT, "%s",
                          causeOfFailedLoad(path));
  if (status != KERF_OK)
    kerfUnload(library);
  return status;
}

void kerfUnload(LoadedLibrary *library) {
  kerf_close(library->model);
  if (library->handle)
    dlclose(library->handle);
  *library = (LoadedLibrary){0};
}
