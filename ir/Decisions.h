// Choices between graphs that no cost model makes well. A pass asks, and gets
// its own default unless the tuner has raced the options and found a better.

#pragma once

#include "ir/Dialect.h"

#include "mlir/IR/DialectInterface.h"

#include <map>
#include <random>

namespace kerf {

struct Question {
  /// Such as "merge-products".
  std::string kind;
  /// The operations that it is about, as text. Places that read alike share an
  /// answer.
  std::string site;
  /// The first is the default. All must give the same results, up to rounding.
  SmallVector<std::string> options;

  std::string key() const { return kind + " " + options.front() + "\n" + site; }
};

/// From a question's key to one of its options.
using Answers = std::map<std::string, std::string>;

/// What answers the questions that are asked in one context.
class Decisions : public DialectInterface::Base<Decisions> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Decisions)
  explicit Decisions(Dialect *dialect) : Base(dialect) {}
  static Decisions &of(MLIRContext *context);

  /// If not, each question gets its default.
  bool isInUse() const { return !answers.empty() || random || asked; }

  Answers answers;
  /// If there is one, it draws the answers instead, which is for tests.
  std::optional<std::mt19937> random;
  /// If there is one, it gets each question by its key, and the operations of
  /// each site are tagged with that key.
  std::map<std::string, Question> *asked = nullptr;
};

/// The number of one of `options`, of which 0 is the default. `describe` gives
/// the site's text, if its operations' names and types do not say enough.
size_t decide(StringRef kind, ArrayRef<Operation *> site,
              ArrayRef<std::string> options,
              function_ref<std::string()> describe = {});
bool decideWhether(StringRef kind, ArrayRef<Operation *> site, bool byDefault);

/// A tag is part of a location, so it passes to whatever is made of an
/// operation, and in the end to kernels. It is no part of their code.
Location withTag(Location location, StringRef tag);
SmallVector<StringRef> tagsOf(Location location);

} // namespace kerf
