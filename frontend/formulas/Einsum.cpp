#include "frontend/formulas/Einsum.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

/// A tensor with a letter for each axis. An ellipsis' axes have digits, counted
/// from its last.
struct Term {
  Tensor x;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  SymInt extent(char label) const {
    return x.extent(int64_t(labels.find(label)));
  }
  Shape shape(StringRef these) const {
    return llvm::map_to_vector<4>(these,
                                  [&](char label) { return extent(label); });
  }
  /// Its axes in the order `wanted`. A repeated label walks the diagonal.
  View arrangement(StringRef wanted) const {
    return {shape(wanted),
            [own = labels, wanted = wanted.str()](const Index &i) {
              return llvm::map_to_vector<4>(own, [&](char label) {
                size_t axis = wanted.find(label);
                return axis == std::string::npos ? SymInt(0) : i[axis];
              });
            }};
  }
  Tensor arranged(StringRef wanted) const { return arrangement(wanted).of(x); }
};

struct Equation {
  SmallVector<Term> terms;
  std::string result;
};

/// Each of `labels` once, if it satisfies `predicate`.
std::string labelsWhere(StringRef labels, function_ref<bool(char)> predicate) {
  std::string found;
  for (char label : labels)
    if (predicate(label) && found.find(label) == std::string::npos)
      found += label;
  return found;
}

constexpr StringLiteral ellipsisLabels = "9876543210";

std::string expandEllipsis(StringRef text, int64_t count) {
  auto [before, after] = text.split("...");
  return text.contains("...")
             ? (before + ellipsisLabels.take_back(std::max<int64_t>(count, 0)) +
                after)
                   .str()
             : text.str();
}

/// Takes diagonals, and sums over the axes that nothing `later` has.
Term simplified(const Term &term, StringRef later) {
  std::string kept = labelsWhere(
      term.labels, [&](char label) { return later.contains(label); });
  std::string all = kept + labelsWhere(term.labels, [&](char label) {
                      return !later.contains(label);
                    });
  Axes summed = axisRange(std::ssize(kept), std::ssize(all));
  return {squeeze(reduce(Combiner::Sum, term.arranged(all), summed), summed),
          kept};
}

Term contract(const Term &a, const Term &b, StringRef later) {
  std::string batch = labelsWhere(
      a.labels, [&](char l) { return b.has(l) && later.contains(l); });
  std::string depth = labelsWhere(
      a.labels, [&](char l) { return b.has(l) && !later.contains(l); });
  std::string rows = labelsWhere(a.labels, [&](char l) { return !b.has(l); });
  std::string columns =
      labelsWhere(b.labels, [&](char l) { return !a.has(l); });
  Shape shared = broadcastShapes(a.x.graph(), a.shape(depth), b.shape(depth));
  auto matrices = [&](const Term &term, const std::string &own) {
    Shape front = term.shape(batch + own);
    return reshape(
        broadcastTo(term.arranged(batch + own + depth), join(front, shared)),
        join(term.shape(batch), numElements(term.shape(own)),
             numElements(shared)));
  };
  Tensor y = matmul(matrices(a, rows), moveAxis(matrices(b, columns), -1, -2));
  if (y.graph().failed())
    return a;
  // Products of bytes are summed as int32.
  if (Type type = a.x.elementType(); type.isInteger())
    y = convert(y, type);
  return {
      reshape(y, join(y.shape().drop_back(2), a.shape(rows), b.shape(columns))),
      batch + rows + columns};
}

/// `equation` has no spaces. The result is of no use if the graph has failed.
Equation parse(StringRef equation, ArrayRef<Tensor> inputs) {
  GraphBuilder &graph = inputs.front().graph();
  auto [left, right] = equation.split("->");
  SmallVector<StringRef> parts(llvm::split(left, ','));
  if (parts.size() != inputs.size() || llvm::any_of(equation, llvm::isDigit)) {
    graph.fail("equation '{}' does not fit {} inputs", equation, inputs.size());
    return {};
  }
  SmallVector<Term> terms;
  std::string all;
  for (auto [part, x] : llvm::zip(parts, inputs)) {
    const Term &term = terms.emplace_back(
        Term{x, expandEllipsis(part, x.rank() + 3 - std::ssize(part))});
    if (std::ssize(term.labels) != x.rank() ||
        !llvm::all_of(term.labels, llvm::isAlnum)) {
      graph.fail("'{}' does not fit {}", part, toString(x.shape()));
      return {};
    }
    for (auto [label, extent] : llvm::zip(term.labels, x.shape()))
      graph.require(Relation::Equal, extent, term.extent(label), "a diagonal");
    all += term.labels;
  }

  std::string result = labelsWhere(
      ellipsisLabels, [&](char l) { return StringRef(all).contains(l); });
  if (equation.contains("->")) {
    result = expandEllipsis(right, std::ssize(result));
  } else {
    std::string once = labelsWhere(all, [&](char l) {
      return llvm::isAlpha(l) && llvm::count(all, l) == 1;
    });
    llvm::sort(once);
    result += once;
  }
  if (labelsWhere(result, [&](char l) { return StringRef(all).contains(l); }) !=
      result)
    graph.fail("the result of '{}' repeats a label, or has an unknown one",
               equation);
  return {terms, result};
}

} // namespace

std::optional<View> einsumView(std::string equation, Tensor input) {
  std::erase(equation, ' ');
  auto [terms, result] = parse(equation, input);
  if (input.graph().failed() ||
      terms[0].labels.find_first_not_of(result) != std::string::npos)
    return std::nullopt;
  return terms[0].arrangement(result);
}

Tensor einsum(std::string equation, SmallVector<Tensor> inputs) {
  GraphBuilder &graph = inputs.front().graph();
  std::erase(equation, ' ');
  // Only a plain product of two has no sums that are stored along the way.
  auto [left, right] = StringRef(equation).split("->");
  Type type = inputs.front().elementType();
  if (inputs.size() > 2 || llvm::any_of(left, [&](char label) {
        return llvm::isAlpha(label) && llvm::count(equation, label) == 1 &&
               !right.empty();
      }))
    llvm::transform(inputs, inputs.begin(), widen);
  auto [terms, result] = parse(equation, inputs);
  if (graph.failed())
    return inputs.front();

  Term total = terms[0];
  for (size_t i = 1; i < terms.size() && !graph.failed(); ++i) {
    std::string later = result;
    for (const Term &term : llvm::drop_begin(terms, i + 1))
      later += term.labels;
    total = contract(simplified(total, later + terms[i].labels),
                     simplified(terms[i], later + total.labels), later);
  }
  return graph.failed()
             ? total.x
             : relabel(simplified(total, result).arranged(result), type);
}

} // namespace kerf
