#include "test/cuda/ptx/Syntax.h"

#include <cstring>
#include <map>
#include <ranges>
#include <string_view>

namespace kerf::sim::ptx {
namespace {

/// The most that a kernel's parameters may take.
constexpr int parameterRoom = 1024;
/// What a register holds before it is written.
constexpr u64 poison = 0xffbadbadffbadbad;

struct Token {
  std::string_view text;
  int line;
};

bool isWordy(char c) { return std::isalnum(c) || std::strchr("_$%.", c); }

/// Less comments, and the lines and sections that only a debugger reads.
std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  int line = 0;
  for (auto range : std::views::split(text, '\n')) {
    std::string_view rest(range.begin(), range.end());
    rest = rest.substr(0, rest.find("//"));
    ++line;
    while (!rest.empty()) {
      size_t size = 0;
      while (size < rest.size() &&
             (isWordy(rest[size]) || rest.substr(size, 2) == "::"))
        size += rest[size] == ':' ? 2 : 1;
      std::string_view word = rest.substr(0, std::max<size_t>(size, 1));
      if (word == ".section")
        return tokens;
      if (word == ".loc" || word == ".file" || word == ".pragma")
        break;
      if (!std::isspace(word[0]))
        tokens.push_back({word, line});
      rest.remove_prefix(word.size());
    }
  }
  return tokens;
}

class Parser {
public:
  explicit Parser(const std::string &text) : tokens(tokenize(text)) {
    module.slots.resize(SpecialCount);
    module.localBytes = parameterRoom;
    scopes.push_back({.slots = {{"_", Sink},
                                {"%tid.x", ThreadNumber},
                                {"%laneid", LaneNumber},
                                {"%ctaid.x", BlockNumber},
                                {"%nctaid.x", BlockCount}}});
  }

  Module parse() {
    while (next < tokens.size()) {
      std::string_view word = take();
      if (word == ".entry" || word == ".func")
        parseFunction(word == ".entry");
      else if (word == ".global" || word == ".const")
        parseTable();
      else if (word == ".shared")
        parseShared();
    }
    for (const Reference &reference : references)
      resolve(reference);
    return std::move(module);
  }

private:
  struct Scope {
    int parent = -1;
    std::map<std::string_view, int> slots, labels;
    std::map<std::string_view, Variable> variables;
  };
  struct Function {
    int start = 0;
    std::vector<Variable> results, parameters;
  };
  /// To a label or a function, which may come later.
  struct Reference {
    size_t statement;
    int scope;
    std::string_view name;
    std::vector<Variable> results, arguments;
  };
  struct Declaration {
    std::string_view name;
    int bytes = 0;
  };

  //===- Tokens -----------------------------------------------------------===//

  [[noreturn]] void fail(const std::string &why) const {
    const Token &token = tokens[std::min(next, tokens.size()) - 1];
    throw Unsupported("line " + std::to_string(token.line) + ", at '" +
                      std::string(token.text) + "': " + why);
  }
  std::string_view peek(size_t ahead = 0) const {
    if (next + ahead >= tokens.size())
      fail("the text ends");
    return tokens[next + ahead].text;
  }
  std::string_view take() { return peek(), tokens[next++].text; }
  bool accept(std::string_view text) { return peek() == text && ++next; }
  void expect(const std::string &text) {
    if (take() != text)
      fail("expected " + text);
  }

  /// The bits of an integer, or of a float in hexadecimal.
  u64 number() {
    bool isNegative = accept("-");
    std::string digits(take());
    if (!std::isdigit(digits[0]))
      fail("expected a number");
    bool isReal = digits.starts_with("0f") || digits.starts_with("0d");
    u64 value = isReal ? std::stoull(digits.substr(2), nullptr, 16)
                       : std::stoull(digits, nullptr, 0);
    return isNegative ? -value : value;
  }

  //===- Names ------------------------------------------------------------===//

  int addSlot(u64 value) {
    module.slots.push_back(value);
    return int(module.slots.size()) - 1;
  }

  template <typename T>
  const T *find(std::map<std::string_view, T> Scope::*names,
                std::string_view name, int from) const {
    for (; from >= 0; from = scopes[from].parent)
      if (auto found = (scopes[from].*names).find(name);
          found != (scopes[from].*names).end())
        return &found->second;
    return nullptr;
  }

  /// A numbered register gets its slot as it is first named.
  int slot() {
    if (accept("~"))
      return addSlot(~number());
    if (peek() == "-" || std::isdigit(peek()[0])) {
      auto [entry, isNew] = numbers.try_emplace(number());
      return isNew ? entry->second = addSlot(entry->first) : entry->second;
    }
    std::string_view name = take();
    if (const int *found = find(&Scope::slots, name, scope))
      return *found;
    if (name[0] != '%' || !std::isdigit(name.back()))
      fail("this name is not declared, or not simulated");
    return scopes[functionScope].slots[name] = addSlot(poison);
  }

  void enterScope() {
    scopes.push_back({scope});
    scope = int(scopes.size()) - 1;
  }

  //===- Declarations -----------------------------------------------------===//

  /// Such as `.align 8 .b8 name[16]`.
  Declaration declaration() {
    Declaration declared;
    while (peek().starts_with(".")) {
      std::string_view word = take();
      if (word == ".align")
        number();
      else if (word.size() > 2 && std::isdigit(word[2]))
        declared.bytes = std::stoi(std::string(word.substr(2))) / 8;
    }
    declared.name = take();
    if (accept("[") && !accept("]")) {
      declared.bytes *= int(number());
      expect("]");
    } else if (tokens[next - 1].text == "]") {
      declared.bytes = 0;
    }
    return declared;
  }

  /// Puts it at `end`, which it advances.
  Variable declareLocal(int &end, int alignment) {
    Declaration declared = declaration();
    Variable variable{end, declared.bytes};
    end += (declared.bytes + alignment - 1) / alignment * alignment;
    scopes[scope].variables[declared.name] = variable;
    scopes[scope].slots[declared.name] = addSlot(variable.offset);
    return variable;
  }
  Variable declareLocal() { return declareLocal(module.localBytes, 16); }

  void parseTable() {
    Declaration declared = declaration();
    size_t start = (module.tables.size() + 15) / 16 * 16;
    scopes[0].slots[declared.name] = addSlot(ModuleSpace + start);
    module.tables.resize(start + declared.bytes);
    if (accept("=") && accept("{"))
      for (; !accept("}"); accept(","))
        module.tables.at(start++) = char(number());
  }

  void parseShared() {
    Declaration declared = declaration();
    if (declared.bytes > 0)
      fail("only dynamic shared memory is simulated");
    scopes[0].slots[declared.name] = addSlot(0);
  }

  /// Applies `item` to each of a list in parentheses, if there is one.
  std::vector<Variable> variables(auto item) {
    std::vector<Variable> all;
    if (accept("("))
      for (; !accept(")"); accept(","))
        all.push_back(item());
    return all;
  }

  void parseFunction(bool isKernel) {
    enterScope();
    functionScope = scope;
    Function function{int(module.statements.size())};
    function.results = variables([&] { return declareLocal(); });
    std::string_view name = take();
    int end = 0;
    function.parameters = variables(
        [&] { return isKernel ? declareLocal(end, 8) : declareLocal(); });
    if (end > parameterRoom)
      fail("so many parameters are not simulated");
    while (peek() != "{" && peek() != ";")
      if (std::string_view word = take();
          word == ".maxntid" || word == ".reqntid")
        module.maxThreads = int(number());
    if (isKernel) {
      module.start = function.start;
      for (const Variable &parameter : function.parameters)
        module.parameterBytes.push_back(parameter.bytes);
    }
    if (accept("{"))
      parseBlock();
    module.statements.push_back({.opcode = "ret"});
    functions[name] = function;
    scope = 0;
  }

  //===- Statements -------------------------------------------------------===//

  void parseBlock() {
    enterScope();
    while (!accept("}")) {
      if (accept("{")) {
        parseBlock();
      } else if (accept(".reg")) {
        parseRegisters();
      } else if (peek() == ".param" || peek() == ".local") {
        declareLocal();
        expect(";");
      } else if (peek(1) == ":") {
        scopes[scope].labels[take()] = int(module.statements.size());
        take();
      } else {
        module.statements.push_back(statement());
      }
    }
    scope = scopes[scope].parent;
  }

  void parseRegisters() {
    for (take(); !accept(";"); accept(",")) {
      std::string_view name = take();
      if (accept("<"))
        number(), expect(">");
      else
        scopes[scope].slots[name] = addSlot(poison);
    }
  }

  void appendSlots(Argument &argument) {
    if (!accept("{"))
      return argument.slots.push_back(slot());
    for (; !accept("}"); accept(","))
      argument.slots.push_back(slot());
  }

  Argument argument() {
    Argument parsed{.isAddress = accept("["), .isNegated = accept("!")};
    appendSlots(parsed);
    if (accept("|") || (parsed.isAddress && accept(",")))
      appendSlots(parsed);
    if (accept("+"))
      parsed.offset = i64(number());
    if (parsed.isAddress)
      expect("]");
    return parsed;
  }

  void parseReference() {
    auto variable = [&] {
      const Variable *found = find(&Scope::variables, take(), scope);
      return found ? *found : (fail("expected a parameter"), Variable());
    };
    Reference reference{module.statements.size(), scope};
    reference.results = variables(variable);
    accept(",");
    reference.name = take();
    accept(",");
    reference.arguments = variables(variable);
    references.push_back(reference);
  }

  Statement statement() {
    Statement parsed{tokens[next].line};
    if (accept("@"))
      parsed.guard = argument();
    for (auto word : std::views::split(take(), '.'))
      parsed.modifiers.emplace_back(word.begin(), word.end());
    parsed.opcode = parsed.modifiers.front();
    parsed.modifiers.erase(parsed.modifiers.begin());
    if (parsed.opcode == "bra" || parsed.opcode == "call")
      parseReference();
    for (; !accept(";"); accept(","))
      parsed.operands.push_back(argument());
    return parsed;
  }

  void resolve(const Reference &reference) {
    Statement &statement = module.statements[reference.statement];
    if (const int *label =
            find(&Scope::labels, reference.name, reference.scope)) {
      statement.target = *label;
      return;
    }
    if (!functions.contains(reference.name))
      throw Unsupported(std::string(reference.name) + " is not defined");
    const Function &callee = functions[reference.name];
    statement.target = callee.start;
    for (size_t i = 0; i < reference.arguments.size(); ++i)
      statement.passed.emplace_back(reference.arguments[i],
                                    callee.parameters.at(i));
    for (size_t i = 0; i < reference.results.size(); ++i)
      statement.returned.emplace_back(callee.results.at(i),
                                      reference.results[i]);
  }

  std::vector<Token> tokens;
  size_t next = 0;
  Module module;
  std::vector<Scope> scopes;
  int scope = 0, functionScope = 0;
  std::map<u64, int> numbers;
  std::map<std::string_view, Function> functions;
  std::vector<Reference> references;
};

} // namespace

Module parse(const std::string &text) { return Parser(text).parse(); }

} // namespace kerf::sim::ptx
