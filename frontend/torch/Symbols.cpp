#include "frontend/torch/Symbols.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace kerf::torch {

static bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

/// `['x'].size()[0]` becomes " x size 0", which no symbol can be.
static std::string wordsOf(StringRef expression) {
  std::string words;
  for (bool isWithin = false; char c : expression) {
    if (llvm::isAlnum(c))
      words += (isWithin ? "" : " ") + std::string(1, llvm::toLower(c));
    isWithin = llvm::isAlnum(c);
  }
  return words;
}

/// Recursive descent over Python's expressions, of which SymPy's are the calls.
/// It keeps the first error, and then runs out of text.
class FormulaParser {
public:
  FormulaParser(Symbols &symbols, StringRef text)
      : symbols(symbols), rest(text) {}

  Expected<Number> run() {
    Number value = expression();
    if (!rest.trim().empty())
      unexpected();
    if (!error.empty())
      return makeError("{}", error);
    return value;
  }

private:
  /// From the loosest to the tightest. A longer one comes before its prefix.
  static constexpr StringLiteral operators[] = {"or", "and", "== != <= >= < >",
                                                "+ -", "* // / %"};
  static constexpr size_t comparisons = 2;

  Number fail(const std::string &message) {
    error = error.empty() ? message : error;
    rest = "";
    return {};
  }
  Number unexpected() {
    return fail(formatText("cannot read '{}'", rest.take_front(30)));
  }

  bool accept(StringRef token) {
    rest = rest.ltrim();
    bool isWord = isWordCharacter(token.front());
    return (!isWord || rest.take_while(isWordCharacter) == token) &&
           rest.consume_front(token);
  }
  /// `tokens` has spaces between them.
  std::optional<StringRef> acceptOneOf(StringRef tokens) {
    for (StringRef token : llvm::split(tokens, ' '))
      if (accept(token))
        return token;
    return std::nullopt;
  }
  void expect(StringRef token) {
    if (!accept(token))
      unexpected();
  }

  Number call(StringRef function, ArrayRef<Number> arguments) {
    // Products of sums multiply out, so a short text could come to millions.
    constexpr unsigned maxComplexity = 1000;
    if (!error.empty())
      return {};
    std::optional<Number> result = apply(symbols.graph, function, arguments);
    if (!result)
      return fail(formatText("the function {} is not supported", function));
    if (result->value.terms().size() > maxComplexity / 10 ||
        complexity(result->value) > maxComplexity)
      return fail("it is too large; export with fewer dynamic dimensions");
    return *result;
  }

  Number expression() {
    Number value = binary(0);
    if (!accept("if"))
      return value;
    Number condition = binary(0);
    expect("else");
    return call("Where", {condition, value, binary(0)});
  }

  Number binary(size_t level) {
    constexpr int maxDepth = 2000;
    llvm::SaveAndRestore nested(depth, depth + 1);
    if (depth > maxDepth)
      return fail("it nests too deep");
    if (level == comparisons && accept("not"))
      return call("not", binary(level));
    if (level == std::size(operators))
      return signedPower();
    Number value = binary(level + 1);
    while (std::optional<StringRef> token = acceptOneOf(operators[level]))
      value = call(*token, {value, binary(level + 1)});
    return value;
  }

  Number signedPower() {
    if (accept("-"))
      return call("-", binary(std::size(operators)));
    Number base = primary();
    return accept("**") ? call("**", {base, binary(std::size(operators))})
                        : base;
  }

  Number primary() {
    if (accept("(")) {
      Number value = expression();
      expect(")");
      return value;
    }
    if (rest.starts_with("'") || rest.starts_with("\""))
      return numeral(quoted(), /*isReal=*/true);
    if (rest.starts_with("L["))
      return source();
    StringRef start = rest, word = rest.take_while([](char c) {
      return isWordCharacter(c) || c == '.';
    });
    if (word.empty())
      return unexpected();
    if (llvm::isDigit(word.front()) &&
        word.ends_with("e")) // An exponent's sign follows.
      word =
          start.take_front(start.find_if_not(llvm::isDigit, word.size() + 1));
    rest = rest.drop_front(word.size());
    if (llvm::isDigit(word.front()))
      return numeral(word, word.find_first_of(".e") != StringRef::npos);
    if (word.equals_insensitive("true") || word.equals_insensitive("false"))
      return Number::truth(word.equals_insensitive("true"));
    if (!accept("("))
      return symbol(word);
    if (word != "Symbol")
      return function(word.substr(word.rfind('.') + 1), start);
    StringRef name = quoted();
    rest = rest.substr(rest.find(')'));
    expect(")");
    return symbol(name);
  }

  StringRef quoted() {
    StringRef text;
    if (!rest.empty())
      std::tie(text, rest) = rest.drop_front().split(rest.front());
    return text;
  }

  Number numeral(StringRef text, bool isReal) {
    int64_t integer = 0;
    double real = 0;
    if (!isReal && llvm::to_integer(text, integer, 10))
      return Number::integer(integer);
    return llvm::to_float(text, real)
               ? Number::real(symbols.graph, real)
               : fail(formatText("'{}' is not a number", text));
  }

  Number symbol(StringRef name) {
    const Number *value = symbols.find(name);
    return value ? *value
                 : fail(formatText("nothing gives the value of {}", name));
  }

  /// Such as `L['inputs']['mask'].size()[0]`.
  Number source() {
    StringRef start = rest;
    rest = rest.drop_front();
    while (rest.starts_with("[") || rest.starts_with(".") ||
           rest.starts_with("()"))
      rest = rest.front() == '.'
                 ? rest.drop_front().drop_while(isWordCharacter)
                 : rest.split(rest.front() == '[' ? ']' : ')').second;
    StringRef text = start.take_front(start.size() - rest.size());
    std::string words = wordsOf(text.drop_front());
    // The name of a `**kwargs` parameter is nowhere else in the file.
    for (const std::string &name : {words, wordsOf(text.split(']').second)})
      if (const Number *value = symbols.find(name))
        return *value;
    return fail(formatText("{} is none of the inputs", text));
  }

  /// What follows the parenthesis. The whole call begins at `start`.
  Number function(StringRef name, StringRef start) {
    SmallVector<Number, 2> arguments;
    do {
      if (accept("precision")) {
        rest = rest.substr(rest.find(')'));
      } else if (accept("ExprCondPair")) {
        expect("(");
        arguments.push_back(expression());
        expect(",");
        arguments.push_back(expression());
        expect(")");
      } else {
        arguments.push_back(expression());
      }
    } while (accept(","));
    expect(")");
    // A call that defines a late dimension must give the same one each time.
    StringRef text = start.take_front(start.size() - rest.size());
    if (const Number *earlier = symbols.find(text))
      return *earlier;
    bool isChain = llvm::is_contained({"add", "mul", "min", "max", "and", "or"},
                                      name.lower());
    Number value =
        isChain && arguments.size() > 1
            ? llvm::accumulate(llvm::drop_begin(arguments), arguments.front(),
                               [&](const Number &a, const Number &b) {
                                 return call(name, {a, b});
                               })
            : call(name, arguments);
    if (error.empty() && isLate(value.value))
      symbols.bind(text, value);
    return value;
  }

  Symbols &symbols;
  StringRef rest;
  std::string error;
  int depth = 0;
};

void Symbols::bindSource(StringRef expression, Number value) {
  known.try_emplace(wordsOf(expression), std::move(value));
}

const Number *Symbols::find(StringRef symbol) const {
  for (const Symbols *scope = this; scope; scope = scope->parent)
    if (auto found = scope->known.find(symbol); found != scope->known.end())
      return &found->second;
  return nullptr;
}

Expected<Number> Symbols::evaluate(StringRef formula) {
  constexpr size_t lengthShown = 200;
  if (const Number *earlier = find(formula))
    return *earlier;
  Number value;
  KERF_CHECK(within(formatText("in `{}`", formula.take_front(lengthShown)),
                    FormulaParser(*this, formula).run().moveInto(value)));
  bind(formula, value);
  return value;
}

std::optional<Number> Symbols::match(StringRef formula, const Number &value) {
  if (StringRef symbol = loneSymbolOf(formula);
      !symbol.empty() && !find(symbol))
    bind(symbol, value);
  return llvm::expectedToOptional(evaluate(formula));
}

StringRef loneSymbolOf(StringRef formula) {
  if (formula.consume_front("Symbol('"))
    return formula.count('(') == 0 ? formula.split('\'').first : "";
  bool isName = !formula.empty() && llvm::isAlpha(formula.front()) &&
                llvm::all_of(formula, isWordCharacter) &&
                llvm::isDigit(formula.back());
  return isName ? formula : "";
}

} // namespace kerf::torch
