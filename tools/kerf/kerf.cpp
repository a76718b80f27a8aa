// The `kerf` command.

#include "tools/kerf/CommandLine.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

int main(int argc, char **argv) {
  static int anchor;
  std::string self = llvm::sys::fs::getMainExecutable(argv[0], &anchor);
  return kerf::runCommandLine({argv + 1, argv + argc},
                              llvm::sys::path::parent_path(self).str());
}
