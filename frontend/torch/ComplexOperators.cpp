// Complex tensors, as far as spectrograms and rotary embeddings need them.

#include "frontend/formulas/Functions.h"
#include "frontend/formulas/Indexing.h"
#include "frontend/formulas/Signal.h"
#include "frontend/torch/Scope.h"

namespace kerf::torch {
namespace {

struct Complex {
  Tensor real, imaginary;

  /// With the two along a last axis.
  Tensor stacked() const {
    Shape shape =
        broadcastShapes(real.graph(), real.shape(), imaginary.shape());
    return stack({broadcastTo(real, shape), broadcastTo(imaginary, shape)}, -1);
  }
};

Complex partsOf(Node &n, Key key, Type type) {
  Tensor x = n.as(key, type);
  if (n.item(key).isComplex())
    return {pick(x, -1, 0), pick(x, -1, 1)};
  return {x, n.graph.fill(type, {}, 0.0)};
}
Complex partsOf(Node &n, Key key) { return partsOf(n, key, n.computeType()); }

Complex multiply(Complex a, Complex b,
                 function_ref<Tensor(Tensor, Tensor)> times) {
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

Tensor importSum(Node &n, double sign) {
  Complex a = partsOf(n, 0), b = partsOf(n, 1);
  Tensor factor = n.operand("alpha", 1) * sign;
  return Complex{a.real + factor * b.real, a.imaginary + factor * b.imaginary}
      .stacked();
}

Tensor importComplexDivide(Node &n) {
  Complex b = partsOf(n, 1);
  Tensor length = hypot(b.real, b.imaginary);
  Complex inverse{b.real / length / length, -b.imaginary / length / length};
  return multiply(partsOf(n, 0), inverse, std::multiplies()).stacked();
}

Tensor polar(Tensor length, Tensor angle) {
  return Complex{length * applyReal<math::CosOp>(angle),
                 length * applyReal<math::SinOp>(angle)}
      .stacked();
}

Item partView(Node &n, int64_t part) {
  return n.scope.viewOf(n.item(0), {n.shape(), [part](const Index &index) {
                                      return join(index, part);
                                    }});
}

/// An axis of the numbers, as one of the tensor that holds their parts.
int64_t amongParts(int64_t axis) {
  return axis < 0 && axis != INT64_MIN ? axis - 1 : axis;
}

Tensors joinedParts(Node &n) {
  for (const Item &part : n.item(0).list.value_or(std::vector<Item>()))
    if (!part.isComplex())
      n.graph.fail("real and complex tensors cannot be joined");
  return llvm::map_to_vector<4>(n.tensors(0),
                                [&](Tensor x) { return convert(x, n.type()); });
}

//===- Fourier transforms -------------------------------------------------===//

/// The powers of the length that a transform is divided by.
enum class Scaling : uint8_t { None, Root, Length };

struct Transform {
  bool isInverse;
  /// Whether the spectrum has only the first half of its last axis.
  bool isOneSided;
  Scaling scaling;
};

/// A signal of `lengths` along `axes`. Its last axis has its parts, or just
/// one.
Tensor transform(Tensor x, ArrayRef<int64_t> axes, ArrayRef<SymInt> lengths,
                 Transform how) {
  // The half axis is the first to be transformed, and the last to come back.
  for (size_t step = 0; step < axes.size(); ++step) {
    size_t which = how.isInverse ? step : axes.size() - 1 - step;
    int64_t axis = amongParts(axes[which]);
    bool isHalf = how.isOneSided && which + 1 == axes.size();
    x = moveAxis(fourierTransform(moveAxis(x, axis, -2), lengths[which],
                                  how.isInverse, isHalf),
                 -2, axis);
  }
  // The formula has divided an inverse by the length.
  double power = how.isInverse - double(how.scaling) / 2;
  Tensor length =
      convert(x.graph().sizes(numElements(lengths), {}), x.elementType());
  return power == 0 ? x : x * pow(length, power);
}

Tensor signalOf(Node &n) {
  return n.item(0).isComplex() ? n[0] : unsqueeze(n[0], -1);
}

/// The lengths are the result's, but for a half axis of that.
Tensor transformAlong(Node &n, Axes axes, std::optional<SymInt> fullLength,
                      Transform how) {
  Tensor x = signalOf(n),
         result = n.graph.fill(x.elementType(), n.shape(), 0.0);
  if (axes.empty())
    return n.graph.fail("there is no axis to transform");
  Shape lengths = llvm::map_to_vector<4>(
      axes, [&](int64_t axis) { return result.extent(axis); });
  if (how.isOneSided && !how.isInverse)
    lengths.back() = fullLength && *fullLength != -1
                         ? *fullLength
                         : x.extent(amongParts(axes.back()));
  return transform(x, axes, lengths, how);
}

/// torch.fft's, over `rank` axes by default; 0 is for all.
Tensor importFft(Node &n, int64_t rank, bool isInverse, bool isOneSided) {
  Shape lengths = n.has("n")   ? n.sizes("n")
                  : n.has("s") ? n.sizes("s")
                               : Shape();
  rank = rank > 0          ? rank
         : lengths.empty() ? std::ssize(n.shape())
                           : std::ssize(lengths);
  StringRef norm = n.choice("norm", {"backward", "forward", "ortho"});
  Scaling scaling = norm == "ortho"                     ? Scaling::Root
                    : (norm == "backward") == isInverse ? Scaling::Length
                                                        : Scaling::None;
  return transformAlong(n, n.integers("dim", axisRange(-rank, 0)),
                        lengths.empty() ? std::nullopt
                                        : std::optional(lengths.back()),
                        {isInverse, isOneSided, scaling});
}

/// What those decompose to.
Tensor importPlainFft(Node &n, bool isInverse, bool isOneSided) {
  n.ignore({"last_dim_size"}); // The declared shape has it.
  return transformAlong(
      n, n.integers("dim"), std::nullopt,
      {isInverse, isOneSided, Scaling(n.integer("normalization"))});
}

Tensor importStft(Node &n) {
  n.ignore({"return_complex"}); // Either way the parts are along a last axis.
  Tensor x = withRank(signalOf(n), 3);
  SymInt length = n.size("n_fft"), width = n.size("win_length", length),
         margin = floorDiv(length - width, 2);
  if (n.item(0).isComplex() || n.item("window").isComplex())
    return n.graph.fail("the signal and the window must be real");
  Tensor window =
      pad(broadcastTo(n.operand("window", 1), width), margin,
          length - width - margin, scalarAttribute(x.elementType(), 0));
  Tensor frames =
      framesOf(x, length, n.size("hop_length", floorDiv(length, 4))) *
      unsqueeze(window, -1);
  Transform how{false, n.flag("onesided", true),
                n.flag("normalized") ? Scaling::Root : Scaling::None};
  return moveAxis(transform(frames, 2, length, how), 1, 2);
}

void addTransforms(OperatorTables &tables) {
  OperatorTable &table = tables.complex;
  for (auto [suffix, rank] : {std::pair{"", 1}, {"2", 2}, {"n", 0}})
    for (bool isInverse : {false, true})
      for (bool isOneSided : {false, true}) {
        std::string name = formatText("fft_{}{}fft{}", isInverse ? "i" : "",
                                      isOneSided ? "r" : "", suffix);
        table.add(name, [=](Node &n) {
          return importFft(n, rank, isInverse, isOneSided);
        });
      }
  table.add("_fft_r2c", [](Node &n) {
    return importPlainFft(n, false, n.flag("onesided"));
  });
  table.add("_fft_c2r", [](Node &n) { return importPlainFft(n, true, true); });
  table.add("_fft_c2c", [](Node &n) {
    return importPlainFft(n, !n.flag("forward"), false);
  });
  table.add("stft.default", importStft);
  tables.fresh.add("stft.default", importStft);
}

} // namespace

void addComplexOperators(OperatorTables &tables) {
  tables.views.add("view_as_real view_as_complex",
                   [](Node &n) { return n.item(0); });
  tables.views.add("real", [](Node &n) {
    return n.item(0).isComplex() ? partView(n, 0) : n.item(0);
  });
  tables.views.add("imag", [](Node &n) { return partView(n, 1); });

  OperatorTable &table = tables.complex;
  table.add("complex", [](Node &n) { return Complex{n[0], n[1]}.stacked(); });
  table.add("polar", [](Node &n) { return polar(n[0], n[1]); });
  table.add("clone _to_copy", [](Node &n) {
    return n.meta() && n.meta()->isComplex()
               ? partsOf(n, 0).stacked()
               : n.graph.fail("the imaginary part would be lost");
  });
  table.add("conj _conj conj_physical _conj_physical", [](Node &n) {
    return Complex{partsOf(n, 0).real, -partsOf(n, 0).imaginary}.stacked();
  });
  table.add("abs", [](Node &n) {
    return hypot(partsOf(n, 0).real, partsOf(n, 0).imaginary);
  });
  table.add("angle", [](Node &n) {
    return atan2(partsOf(n, 0).imaginary, partsOf(n, 0).real);
  });
  table.add("neg", [](Node &n) { return -n[0]; });
  table.add("exp", [](Node &n) {
    return polar(exp(partsOf(n, 0).real), partsOf(n, 0).imaginary);
  });
  table.add("add", [](Node &n) { return importSum(n, 1); });
  table.add("sub", [](Node &n) { return importSum(n, -1); });
  table.add("mul", [](Node &n) {
    return multiply(partsOf(n, 0), partsOf(n, 1), std::multiplies()).stacked();
  });
  table.add("div", importComplexDivide);
  table.add("matmul mm bmm", [](Node &n) {
    return multiply(partsOf(n, 0), partsOf(n, 1), matmul).stacked();
  });
  table.add("cat", [](Node &n) {
    return concat(joinedParts(n), amongParts(n.integer("dim", 0)));
  });
  table.add("stack", [](Node &n) {
    return stack(joinedParts(n), amongParts(n.integer("dim", 0)));
  });
  addTransforms(tables);
}

} // namespace kerf::torch
