#include "tools/kerf/ProfileTable.h"

#include "tools/kerf/Commands.h"

#include "llvm/ADT/MapVector.h"

namespace kerf {
namespace {

namespace json = llvm::json;

double millisecondsOf(const json::Object &kernel) {
  return *kernel.getNumber("median_ms");
}

/// The first few of them.
std::string nodesText(const json::Object &kernel) {
  constexpr size_t shown = 3;
  SmallVector<std::string> names;
  if (const json::Array *nodes = kernel.getArray("nodes"))
    for (const json::Value &node : *nodes)
      names.push_back(node.getAsString().value_or("").str());
  if (size_t count = names.size(); count > shown) {
    names.resize(shown);
    names.back() += formatText(" and {} more", count - shown);
  }
  return names.empty() ? "" : formatText("  ({})", llvm::join(names, ", "));
}

} // namespace

void addShares(json::Object &profile) {
  struct Total {
    int64_t count = 0;
    double milliseconds = 0;
  };
  llvm::MapVector<StringRef, Total> totals;
  double all = *profile.getNumber("total_ms");
  auto shareOf = [&](double part) { return all > 0 ? part / all : 0; };
  for (json::Value &value : *profile.getArray("kernels")) {
    json::Object &kernel = *value.getAsObject();
    kernel["share"] = shareOf(millisecondsOf(kernel));
    // A library of the first release does not say.
    Total &total = totals[kernel.getString("kind").value_or("other")];
    ++total.count;
    total.milliseconds += millisecondsOf(kernel);
  }
  auto ranked = totals.takeVector();
  std::ranges::stable_sort(ranked, std::greater(), [](const auto &entry) {
    return entry.second.milliseconds;
  });
  json::Array kinds;
  for (const auto &[kind, total] : ranked)
    kinds.push_back(json::Object{{"kind", kind.str()},
                                 {"count", total.count},
                                 {"total_ms", total.milliseconds},
                                 {"share", shareOf(total.milliseconds)}});
  profile["kinds"] = std::move(kinds);
}

std::string profileTable(const json::Object &profile) {
  constexpr const char *row =
      "{0:>4} {1:>10} {2:>6} {3:>8} {4:>7} {5:>8}  {6}\n";
  auto duration = [](double milliseconds) {
    return durationText(milliseconds * 1e-3);
  };
  auto figure = [](const json::Object &of, StringRef key,
                   bool isShare = false) {
    std::optional<double> value = of.getNumber(key);
    return value ? formatText("{:.1f}{}", *value * (isShare ? 100 : 1),
                              isShare ? "%" : "")
                 : "";
  };
  std::string table = formatText(row, "", "median", "share", "GFLOP/s", "GB/s",
                                 "roofline", "kernel");
  const json::Array &kernels = *profile.getArray("kernels");
  auto ranked = llvm::to_vector(llvm::seq(kernels.size()));
  std::ranges::stable_sort(ranked, std::greater(), [&](size_t number) {
    return millisecondsOf(*kernels[number].getAsObject());
  });
  for (size_t number : ranked) {
    const json::Object &kernel = *kernels[number].getAsObject();
    table += formatText(
        row, number, duration(millisecondsOf(kernel)),
        figure(kernel, "share", true), figure(kernel, "gflop_per_s"),
        figure(kernel, "gb_per_s"), figure(kernel, "roofline_share", true),
        formatText("{} {}{}", kernel.getString("label").value_or(""),
                   typeText(kernel), nodesText(kernel)));
  }
  table += "\n";
  for (const json::Value &value : *profile.getArray("kinds")) {
    const json::Object &kind = *value.getAsObject();
    table += formatText(row, "", duration(*kind.getNumber("total_ms")),
                        figure(kind, "share", true), "", "", "",
                        formatText("{} ({})", *kind.getString("kind"),
                                   *kind.getInteger("count")));
  }
  return table + formatText(row, "", duration(*profile.getNumber("total_ms")),
                            "", "", "", "", "in all");
}

} // namespace kerf
