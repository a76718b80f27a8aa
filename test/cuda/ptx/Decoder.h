// Turns a statement into a function that does it for one thread. The meanings
// are in Arithmetic.cpp, Accesses.cpp and Collectives.cpp.

#pragma once

#include "test/cuda/ptx/Syntax.h"

#include <functional>
#include <map>

namespace kerf::sim::ptx {

/// One thread's state. An instruction ignores a slot's bits beyond its type.
struct Frame {
  const Module &module;
  std::vector<u64> slots;
  std::vector<char> local;
  bool carry = false;

  u64 &operator[](int slot) { return slots[slot]; }
};
using Action = std::function<void(Frame &)>;

struct Type {
  enum Kind : uint8_t { Unsigned, Signed, Float, BFloat, TF32 };
  Kind kind = Unsigned;
  int bits = 0; // Of one element. A predicate has 1.
  int count = 1;

  bool isInteger() const { return kind <= Signed; }
  /// The integer in the lowest bits of `word`.
  u64 extend(u64 word) const {
    int unused = 64 - bits;
    return kind == Signed ? u64(i64(word << unused) >> unused)
                          : word << unused >> unused;
  }
};

/// Each modifier must be taken by someone who knows what it means.
class Decoder {
public:
  explicit Decoder(const Statement &statement)
      : statement(statement), site{statement.line, 0},
        modifiers(statement.modifiers) {}

  const Statement &statement;
  const Site site;

  bool take(std::string_view modifier);
  /// The first of `options` that it has; else empty.
  std::string_view takeAny(std::initializer_list<std::string_view> options);
  /// For those that change nothing here, such as hints for a cache.
  void ignore(std::initializer_list<std::string_view> options);
  void need(std::initializer_list<std::string_view> all);
  /// The next of its types.
  Type takeType();
  /// The number in a modifier such as `v4`, or `m64n8k16`; else `absent`.
  int takeNumber(std::string_view prefix, std::string_view suffix, int absent);

  size_t count() const { return statement.operands.size(); }
  const Argument &operand(size_t number) const;
  int slot(size_t number) const { return operand(number).slots.front(); }

  [[noreturn]] void reject() const;
  void finish() const;

private:
  std::vector<std::string> modifiers;
};

/// By opcode.
using Meanings = std::map<std::string, std::function<Action(Decoder &)>>;
Meanings arithmetic();
Meanings accesses();
Meanings collectives();

/// The offset in shared memory of an address operand.
inline i64 sharedOffset(Frame &frame, const Argument &address) {
  return i32(frame[address.slots.front()] + address.offset);
}

} // namespace kerf::sim::ptx
