#include "driver/State.h"

#include "ir/Constants.h"
#include "ir/Flow.h"
#include "ir/State.h"
#include "support/Suggestions.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

/// What the stars of `pattern` stand for in `name`, if it matches.
std::optional<SmallVector<StringRef>> match(StringRef pattern, StringRef name) {
  auto [literal, rest] = pattern.split('*');
  if (!name.consume_front(literal))
    return std::nullopt;
  if (!pattern.contains('*'))
    return name.empty() ? std::optional(SmallVector<StringRef>())
                        : std::nullopt;
  for (size_t length = 0; length <= name.size(); ++length)
    if (auto pieces = match(rest, name.drop_front(length))) {
      pieces->insert(pieces->begin(), name.take_front(length));
      return pieces;
    }
  return std::nullopt;
}

std::string substitute(StringRef pattern, ArrayRef<StringRef> pieces) {
  std::string name = pattern.split('*').first.str();
  for (StringRef piece : pieces) {
    pattern = pattern.split('*').second;
    name += piece.str() + pattern.split('*').first.str();
  }
  return name;
}

bool fits(const Port &output, const Port &input) {
  auto mayBecome = [](const SymInt &next, const SymInt &extent) {
    if (isLate(next))
      return true;
    return extent.isConstant() ? next.typical() == extent.constantTerm()
                               : next.range().min <= extent.range().max &&
                                     next.range().max >= extent.range().min;
  };
  return output.dtype == input.dtype &&
         llvm::all_of_zip(output.shape, input.shape, mayBecome);
}

class Pairing {
public:
  explicit Pairing(func::FuncOp model)
      : model(model), inputs(inputsOf(model)), outputs(outputsOf(model)) {
    for (const StatePart &part : stateOf(model))
      inputOf[part.output] = part.input;
  }

  Error add(StringRef outputPattern, StringRef inputPattern) {
    // Matching takes a power of their number.
    constexpr size_t maxStars = 3;
    size_t stars = outputPattern.count('*');
    if (stars != inputPattern.count('*') || stars > maxStars)
      return makeError("both sides must have as many '*', and at most {}",
                       maxStars);
    bool matchesAny = false;
    for (auto [position, output] : llvm::enumerate(outputs))
      if (auto pieces = match(outputPattern, output.name)) {
        KERF_CHECK(pair(position, substitute(inputPattern, *pieces)));
        matchesAny = true;
      }
    return matchesAny ? Error::success()
                      : checkName("output", outputPattern, namesOf(outputs));
  }

  void finish() {
    Builder builder(model.getContext());
    for (auto [output, input] : inputOf)
      model.setArgAttr(input, stateAttribute,
                       builder.getI64IntegerAttr(output));
    findEqualDimensions();
    for (auto [output, input] : inputOf) {
      keepInsteadOfNothing(output, input);
      model.setArgAttr(input, startAttribute,
                       builder.getAttr<SymIntsAttr>(startOf(output, input)));
    }
    if (SmallVector<std::string> options = suggest(); !options.empty())
      model->setAttr(
          suggestedStateAttribute,
          builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(options)));
  }

private:
  static SmallVector<StringRef> namesOf(ArrayRef<Port> ports) {
    return llvm::map_to_vector(
        ports, [](const Port &port) { return StringRef(port.name); });
  }

  bool isTaken(unsigned input) const {
    return llvm::is_contained(llvm::make_second_range(inputOf), input);
  }

  Error pair(unsigned output, StringRef name) {
    SmallVector<StringRef> names = namesOf(inputs);
    KERF_CHECK(within(formatText("for output '{}'", outputs[output].name),
                      checkName("input", name, names)));
    unsigned input = llvm::find(names, name) - names.begin();
    if (auto earlier = inputOf.find(output); earlier != inputOf.end())
      return earlier->second == input
                 ? Error::success()
                 : makeError("output '{}' is paired with input '{}' already",
                             outputs[output].name, names[earlier->second]);
    if (isTaken(input))
      return makeError("input '{}' is paired with another output already",
                       name);
    if (model.getArgAttr(input, channelsLastAttribute))
      return makeError("input '{}' is passed channels-last, unlike any output",
                       name);
    if (!fits(outputs[output], inputs[input]))
      return makeError("output '{}' is {}, which does not fit input '{}', {}",
                       outputs[output].name, toString(outputs[output]), name,
                       toString(inputs[input]));
    inputOf[output] = input;
    return Error::success();
  }

  Value resultAt(unsigned output) {
    return model.front().back().getOperand(output);
  }

  //===- The first step ---------------------------------------------------===//

  /// Finds a dimension of the other inputs for each that must equal one, as a
  /// batch does that a file has named anew in each input.
  void findEqualDimensions() {
    for (auto [position, input] : llvm::enumerate(inputs))
      for (const SymInt &extent : input.shape)
        if (!isTaken(position) && !extent.isConstant())
          givenAs.try_emplace(extent.asAtom()->name, extent);
    auto spread = [&](const SymInt &from, const SymInt &to) {
      if (!from.asAtom() || !to.asAtom() || !to.asAtom()->isSymbol())
        return false;
      auto given = givenAs.find(from.asAtom()->name);
      return given != givenAs.end() &&
             givenAs.try_emplace(to.asAtom()->name, given->second).second;
    };
    for (bool changes = !inputOf.empty(); std::exchange(changes, false);)
      for (func::FuncOp function : functionsOf(model))
        for (RequireOp require : function.getOps<RequireOp>()) {
          if (require.getRelation() == Relation::Ordered)
            continue;
          for (size_t side : {0, 1})
            if (const Atom *symbol = require.getSizes()[side].asAtom();
                symbol && symbol->isSymbol() &&
                require.getSizes()[1 - side].isConstant())
              changes |=
                  givenAs
                      .try_emplace(symbol->name, require.getSizes()[1 - side])
                      .second;
          // A broadcast requires each side to stretch to a formula of both.
          Shape sides = join(dimensionsIn(require.getSizes()[0]),
                             dimensionsIn(require.getSizes()[1]));
          if (llvm::all_of(require.getSizes(), isDimensionOrBroadcast))
            for (const SymInt &from : sides)
              for (const SymInt &to : sides)
                changes |= spread(from, to);
        }
  }

  static bool isDimensionOrBroadcast(const SymInt &size) {
    const Atom *atom = size.asAtom();
    return atom && (atom->isSymbol() || (atom->kind == Atom::Kind::Broadcast &&
                                         isDimensionOrBroadcast(atom->lhs) &&
                                         isDimensionOrBroadcast(atom->rhs)));
  }

  Shape startOf(unsigned output, unsigned input) {
    Shape start;
    for (auto [extent, next] :
         llvm::zip(inputs[input].shape, outputs[output].shape)) {
      auto given = extent.isConstant() ? givenAs.end()
                                       : givenAs.find(extent.asAtom()->name);
      int64_t least = extent.range().min;
      bool isBatch = start.empty() && next == extent;
      start.push_back(extent.isConstant()      ? extent
                      : given != givenAs.end() ? given->second
                      : isBatch                ? std::max<int64_t>(least, 1)
                                               : least);
    }
    return start;
  }

  /// A merged decoder gives its cache of the encoder in the first step. Later
  /// steps give an empty constant, which means that the cache stays.
  void keepInsteadOfNothing(unsigned output, unsigned input) {
    auto result = dyn_cast<OpResult>(resultAt(output));
    auto branch = result ? dyn_cast<BranchOp>(result.getOwner()) : nullptr;
    Value state = model.getArgument(input);
    if (!branch || !result.hasOneUse() ||
        !llvm::all_of_zip(shapeOf(result), shapeOf(state),
                          [](const SymInt &next, const SymInt &extent) {
                            return isLate(next) || next == extent;
                          }))
      return;
    for (size_t which : {0, 1}) {
      BranchSide side = sidesOf(branch)[which];
      OpOperand &given = side.result(result.getResultNumber());
      if (typeOf(given.get()).getNumElements() != 0 ||
          !WeightAnalysis().isConstant(given.get()))
        continue;
      Block &body = side.function.front();
      BlockArgument kept = side.argumentFor(state);
      if (!kept) {
        side.inputs.append(state);
        kept = body.addArgument(state.getType(), state.getLoc());
      }
      given.set(kept);
      retype(side.function);
    }
  }

  //===- Suggestions ------------------------------------------------------===//

  /// Whether `value` is `state` with a little changed, on some way through.
  static bool continues(Value value, Value state) {
    Value origin = beforeSmallChanges(value);
    auto branch = origin.getDefiningOp<BranchOp>();
    if (!branch)
      return origin == state;
    return llvm::any_of(sidesOf(branch), [&](const BranchSide &side) {
      Value inside = side.argumentFor(state);
      unsigned number = cast<OpResult>(origin).getResultNumber();
      return inside && continues(side.result(number).get(), inside);
    });
  }

  /// From the surest sign of a pair to the weakest.
  enum class Sign : uint8_t { Continues, Names, SameType };

  bool shows(Sign sign, unsigned output, unsigned input) {
    StringRef from = outputs[output].name, to = inputs[input].name;
    if (sign == Sign::Continues)
      return continues(resultAt(output), model.getArgument(input));
    if (sign == Sign::Names)
      return from.consume_front("present") &&
             (to.consume_front("past_key_values") ||
              to.consume_front("past")) &&
             from == to;
    // Something else must go in, and something else come out.
    return outputs[output].shape == inputs[input].shape &&
           elementTypeOf(model.getArgument(input)).isFloat() && input > 0 &&
           outputs.size() > 1;
  }

  SmallVector<std::string> suggest() {
    constexpr size_t maxPairsToTry = 1 << 20;
    if (inputs.size() * outputs.size() > maxPairsToTry)
      return {};
    std::map<unsigned, unsigned> found;
    // From the last, as state follows the other inputs and outputs.
    for (Sign sign : {Sign::Continues, Sign::Names, Sign::SameType})
      for (unsigned output : llvm::reverse(llvm::seq<unsigned>(outputs.size())))
        for (unsigned input : llvm::reverse(llvm::seq<unsigned>(inputs.size())))
          if (!inputOf.contains(output) &&
              !model.getArgAttr(input, channelsLastAttribute) &&
              fits(outputs[output], inputs[input]) && !isTaken(input) &&
              shows(sign, output, input))
            found[output] = inputOf[output] = input;
    SmallVector<std::string> options;
    if (std::optional<std::string> pattern = patternFor(found))
      return {*pattern};
    for (auto [output, input] : found)
      options.push_back(outputs[output].name + "=" + inputs[input].name);
    return options;
  }

  /// One option that gives just these `pairs`, if their names end alike.
  std::optional<std::string>
  patternFor(const std::map<unsigned, unsigned> &pairs) const {
    if (pairs.size() < 2)
      return std::nullopt;
    StringRef from = outputs[pairs.begin()->first].name,
              to = inputs[pairs.begin()->second].name;
    StringRef common = from.take_back(
        std::mismatch(from.rbegin(), from.rend(), to.rbegin(), to.rend())
            .first -
        from.rbegin());
    // A star that follows a separator is easier to read.
    size_t stem = common.find_first_of("._"),
           starred = common.size() - (stem == StringRef::npos ? 0 : stem + 1);
    std::string outputPattern = from.drop_back(starred).str() + "*",
                inputPattern = to.drop_back(starred).str() + "*";
    if (outputPattern.find('*') + 1 != outputPattern.size() || to.contains('*'))
      return std::nullopt;
    for (auto [position, output] : llvm::enumerate(outputs)) {
      auto pieces = match(outputPattern, output.name);
      auto pair = pairs.find(position);
      if (pieces.has_value() != (pair != pairs.end()) ||
          (pieces &&
           substitute(inputPattern, *pieces) != inputs[pair->second].name))
        return std::nullopt;
    }
    return outputPattern + "=" + inputPattern;
  }

  func::FuncOp model;
  std::vector<Port> inputs, outputs;
  std::map<unsigned, unsigned> inputOf; // By the output.
  /// For a dimension's name: a number, or one of the other inputs, that it
  /// equals.
  std::map<std::string, SymInt> givenAs;
};

} // namespace

Error pairState(Draft &draft) {
  Pairing pairing(modelIn(*draft.modules.front()));
  for (const auto &[output, input] : draft.options.state)
    KERF_CHECK(within(formatText("state '{}={}'", output, input),
                      pairing.add(output, input)));
  pairing.finish();
  return Error::success();
}

} // namespace kerf
