#include "test/cuda/ptx/Interpreter.h"

#include "test/cuda/ptx/Decoder.h"

#include <algorithm>
#include <cstring>
#include <memory>

namespace kerf::sim::ptx {
namespace {

/// What the loop over the instructions must see to itself.
enum class Role : uint8_t {
  Plain,
  Branch,
  Call,
  Return,
  Move,
  Product,
  ProductFence,
  ProductCommit,
  ProductWait
};

struct Instruction {
  const Statement *statement;
  Role role;
  int guard; // A slot, or negative.
  bool runsIf;
  Action action;
};

/// `wgmma` uses its registers from a fence before it until a wait after it, and
/// nothing else may. Moves do not count, as the assembler removes them: a value
/// keeps its record as it is moved.
class ProductRegisters {
public:
  explicit ProductRegisters(size_t slots) : records(slots) {}

  void check(const Instruction &instruction, Frame &frame) {
    const std::vector<Argument> &operands = instruction.statement->operands;
    Site site{instruction.statement->line, 0};
    switch (instruction.role) {
    case Role::Move:
      records[operands[0].slots[0]] = records[operands[1].slots[0]];
      return;
    case Role::ProductFence:
      ++fences;
      return;
    case Role::ProductCommit:
      ++committed;
      return;
    case Role::ProductWait:
      ended = std::max(ended, committed - int(frame[operands[0].slots[0]]));
      return;
    case Role::Product:
      for (const Argument &operand : {operands[0], operands[1]})
        if (operand.slots.size() > 1)
          lend(operand, site);
      return;
    default:
      use(operands, site);
    }
  }

private:
  struct Record {
    int group = 0;  // Of the last product that had it.
    int fences = 0; // That came before anything else last wrote it.
  };

  void lend(const Argument &registers, Site site) {
    for (int slot : registers.slots) {
      if (records[slot].fences == fences)
        fault(site, "multiplies with no fence after its registers' last use");
      records[slot].group = committed + 1;
    }
  }

  void use(const std::vector<Argument> &operands, Site site) {
    for (const Argument &operand : operands)
      for (int slot : operand.slots)
        if (records[slot].group > ended)
          fault(site, "uses registers while their products are in flight");
    if (operands.size() > 1 && !operands[0].isAddress)
      for (int slot : operands[0].slots)
        records[slot].fences = fences;
  }

  std::vector<Record> records;
  int fences = 0, committed = 0, ended = 0;
};

Role roleOf(const Statement &statement) {
  static const std::map<std::string, Role> roles{
      {"bra", Role::Branch},
      {"call", Role::Call},
      {"ret", Role::Return},
      {"mma_async", Role::Product},
      {"fence", Role::ProductFence},
      {"commit_group", Role::ProductCommit},
      {"wait_group", Role::ProductWait}};
  if (statement.opcode == "fence")
    return Role::Plain;
  if (statement.opcode == "mov" && statement.operands.at(0).slots.size() ==
                                       statement.operands.at(1).slots.size())
    return Role::Move;
  auto found =
      roles.find(statement.opcode == "wgmma" ? statement.modifiers.at(0)
                                             : statement.opcode);
  return found == roles.end() ? Role::Plain : found->second;
}

Instruction decode(const Statement &statement) {
  static const Meanings meanings = [] {
    Meanings all = arithmetic();
    all.merge(accesses());
    all.merge(collectives());
    return all;
  }();
  const Argument &guard = statement.guard;
  Instruction decoded{&statement, roleOf(statement),
                      guard.slots.empty() ? -1 : guard.slots[0],
                      !guard.isNegated};
  Decoder decoder(statement);
  if (meanings.contains(statement.opcode))
    decoded.action = meanings.at(statement.opcode)(decoder);
  else if (decoded.role == Role::Plain)
    decoder.reject();
  decoder.ignore({"uni"});
  decoder.finish();
  return decoded;
}

class Program {
public:
  explicit Program(const std::string &text) : module(parse(text)) {
    for (const Statement &statement : module.statements)
      instructions.push_back(decode(statement));
    hasProducts =
        std::ranges::count(instructions, Role::Product, &Instruction::role) > 0;
    for (int bytes : module.parameterBytes)
      parameterBytes += (bytes + 7) / 8 * 8;
  }

  void run(const char *parameters) const {
    Frame frame{module, module.slots, std::vector<char>(module.localBytes)};
    std::memcpy(frame.local.data(), parameters, parameterBytes);
    frame[ThreadNumber] = threadNumber();
    frame[LaneNumber] = threadNumber() % warpLanes;
    frame[BlockNumber] = blockNumber();
    frame[BlockCount] = blockCount();
    ProductRegisters products(hasProducts ? module.slots.size() : 0);
    runFunction(module.start, frame, products);
  }

  const Module module;

private:
  static void copy(Frame &frame,
                   const std::vector<std::pair<Variable, Variable>> &pairs) {
    for (auto [from, to] : pairs)
      std::memcpy(&frame.local[to.offset], &frame.local[from.offset], to.bytes);
  }

  void runFunction(int next, Frame &frame, ProductRegisters &products) const {
    while (true) {
      const Instruction &instruction = instructions[next++];
      if (instruction.guard >= 0 &&
          bool(frame[instruction.guard] & 1) != instruction.runsIf)
        continue;
      if (hasProducts)
        products.check(instruction, frame);
      if (instruction.action) {
        instruction.action(frame);
      } else if (instruction.role == Role::Branch) {
        next = instruction.statement->target;
      } else if (instruction.role == Role::Call) {
        copy(frame, instruction.statement->passed);
        runFunction(instruction.statement->target, frame, products);
        copy(frame, instruction.statement->returned);
      } else if (instruction.role == Role::Return) {
        return;
      }
    }
  }

  std::vector<Instruction> instructions;
  size_t parameterBytes = 0;
  bool hasProducts = false;
};

} // namespace

Code interpret(const std::string &text) {
  auto program = std::make_shared<const Program>(text);
  return {.entry = [=](const char *parameters) { program->run(parameters); },
          .parameterBytes = program->module.parameterBytes,
          .maxThreads = program->module.maxThreads,
          .isInterpreted = true,
          .usesEngines = text.find(".target sm_90a") != std::string::npos};
}

} // namespace kerf::sim::ptx
