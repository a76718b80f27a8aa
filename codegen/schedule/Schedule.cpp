#include "codegen/schedule/Schedule.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {

Expected<Schedule> Schedule::parse(StringRef text) {
  SmallVector<StringRef> words;
  llvm::SplitString(text, words);
  if (words.empty())
    return makeError("a schedule must name a generator");
  Schedule schedule{words.front().str(), {}};
  for (StringRef word : llvm::drop_begin(words)) {
    auto [name, value] = word.split('=');
    if (value.getAsInteger(10, schedule.choices[name.str()]))
      return makeError("schedule has '{}', but wants NAME=NUMBER", word);
  }
  return schedule;
}

std::optional<Schedule> Schedule::of(KernelOp kernel) {
  return llvm::expectedToOptional(parse(kernel.getSchedule().value_or("")));
}

std::string Schedule::str() const {
  std::string text = generator;
  for (const auto &[name, value] : choices)
    text += formatText(" {}={}", name, value);
  return text;
}

std::string Schedule::changesFrom(const Schedule &other) const {
  Schedule changes = *this;
  if (generator == other.generator)
    std::erase_if(changes.choices, [&](const auto &choice) {
      auto theirs = other.choices.find(choice.first);
      return theirs != other.choices.end() && theirs->second == choice.second;
    });
  return changes.str();
}

} // namespace kerf
