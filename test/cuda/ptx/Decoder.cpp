#include "test/cuda/ptx/Decoder.h"

#include <algorithm>

namespace kerf::sim::ptx {

bool Decoder::take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::string_view
Decoder::takeAny(std::initializer_list<std::string_view> options) {
  for (std::string_view option : options)
    if (take(option))
      return option;
  return "";
}

void Decoder::ignore(std::initializer_list<std::string_view> options) {
  for (std::string_view option : options)
    take(option);
}

void Decoder::need(std::initializer_list<std::string_view> all) {
  for (std::string_view modifier : all)
    if (!take(modifier))
      reject();
}

Type Decoder::takeType() {
  using enum Type::Kind;
  static const auto types = [] {
    std::map<std::string, Type> all{
        {"pred", {Unsigned, 1}},     {"f16", {Float, 16}},
        {"f32", {Float, 32}},        {"f64", {Float, 64}},
        {"bf16", {BFloat, 16}},      {"f16x2", {Float, 16, 2}},
        {"bf16x2", {BFloat, 16, 2}}, {"tf32", {TF32, 32}}};
    for (int bits : {8, 16, 32, 64})
      for (std::string kind : {"b", "u", "s"})
        all[kind + std::to_string(bits)] = {kind == "s" ? Signed : Unsigned,
                                            bits};
    return all;
  }();
  for (const std::string &modifier : modifiers)
    if (auto found = types.find(modifier); found != types.end())
      return take(found->first), found->second;
  reject();
}

int Decoder::takeNumber(std::string_view prefix, std::string_view suffix,
                        int absent) {
  for (const std::string &modifier : modifiers) {
    if (modifier.size() <= prefix.size() || !modifier.starts_with(prefix) ||
        !modifier.ends_with(suffix) || !std::isdigit(modifier[prefix.size()]))
      continue;
    int number = std::stoi(modifier.substr(prefix.size()));
    take(std::string(modifier));
    return number;
  }
  return absent;
}

const Argument &Decoder::operand(size_t number) const {
  if (number >= count())
    reject();
  return statement.operands[number];
}

void Decoder::reject() const {
  std::string name = statement.opcode;
  for (const std::string &modifier : statement.modifiers)
    name += "." + modifier;
  throw Unsupported("line " + std::to_string(statement.line) + ": " + name +
                    " is not simulated");
}

void Decoder::finish() const {
  if (!modifiers.empty())
    reject();
}

} // namespace kerf::sim::ptx
