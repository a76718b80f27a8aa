// Reads the command line, and calls one of Commands.h.

#pragma once

#include <string>
#include <vector>

namespace kerf {

/// `programs` is the folder that has kerf-runner. Returns the exit status.
int runCommandLine(const std::vector<std::string> &arguments,
                   const std::string &programs);

} // namespace kerf
