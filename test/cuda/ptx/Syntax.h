// Reads PTX into statements whose names are resolved. Each register, number
// and address of a variable gets a slot in one table, which each thread copies.

#pragma once

#include "test/cuda/Machine.h"

#include <stdexcept>
#include <string>
#include <vector>

namespace kerf::sim::ptx {

/// For what is not PTX, or is not simulated.
struct Unsupported : std::runtime_error {
  using runtime_error::runtime_error;
};

/// What a generic address has beside its offset in a state space. Parameters
/// are local, and `ModuleSpace` has the module's own tables.
enum Space : u64 {
  GlobalSpace = 0,
  SharedSpace = 1ULL << 60,
  LocalSpace = 2ULL << 60,
  ModuleSpace = 3ULL << 60
};

/// The first slots, which a thread fills in.
enum Special : uint8_t {
  Sink,
  ThreadNumber,
  LaneNumber,
  BlockNumber,
  BlockCount,
  SpecialCount
};

struct Argument {
  /// One, or those in braces or around a `|`. An address has its base, and then
  /// any coordinates.
  std::vector<int> slots;
  i64 offset = 0;
  bool isAddress = false, isNegated = false;
};

/// A parameter's place in a thread's local memory.
struct Variable {
  int offset = 0, bytes = 0;
};

struct Statement {
  int line = 0;
  Argument guard; // With no slots, it always runs.
  std::string opcode;
  std::vector<std::string> modifiers;
  std::vector<Argument> operands;
  /// Of a branch or a call, among the statements.
  int target = 0;
  /// What a call copies, from the first of a pair to the second.
  std::vector<std::pair<Variable, Variable>> passed, returned;
};

struct Module {
  /// Of all functions. No function calls itself, so they share one frame.
  std::vector<Statement> statements;
  std::vector<u64> slots;
  std::vector<char> tables;
  int localBytes = 0;

  // Of the kernel, whose parameters start the local memory.
  int start = 0, maxThreads = 1024;
  std::vector<int> parameterBytes;
};

/// `text` has one kernel.
Module parse(const std::string &text);

} // namespace kerf::sim::ptx
