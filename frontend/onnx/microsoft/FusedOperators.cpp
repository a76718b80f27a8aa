// Norms, activations and products, each with what comes before or after it.

#include "frontend/formulas/Elementwise.h"
#include "frontend/formulas/Indexing.h"
#include "frontend/formulas/Norms.h"
#include "frontend/onnx/microsoft/Microsoft.h"

namespace kerf::microsoft {
namespace {

constexpr double defaultEpsilon = 1e-12;

//===- Norms --------------------------------------------------------------===//

Outputs importSkipNorm(Node &n, bool isCentered) {
  double epsilon = n.real("epsilon", defaultEpsilon);
  Tensor sum = plusOptional(n, n[0], isCentered ? 4 : 3) + n[1];
  Tensor y = normalize(sum, -1, epsilon, isCentered) * n[2];
  Type f32 = n.graph.ops.getF32Type();
  auto [center, scale] = statisticsOf(sum, -1, epsilon);
  if (!isCentered) {
    center = n.graph.fill(f32, center.shape(), 0.0);
    scale = 1 / sqrt(mean(widen(sum) * widen(sum), -1) + epsilon);
  }
  return {isCentered ? plusOptional(n, y, 3) : y, convert(center, f32),
          convert(scale, f32), sum};
}

Outputs importEmbedNorm(Node &n) {
  return embedAndNormalize(n, {n[2], n[3], n.optional(4), n[5], n[6]},
                           n.optional(7), n.optional(8));
}

/// The input has its channels last, unless the node says otherwise.
Tensor groupNorm(Node &n, Tensor x) {
  bool isLast = n.integer("channels_last", 1);
  x = isLast ? moveAxis(x, -1, 1) : x;
  Tensor y = normalizeGroups(x, n.integer("groups"), n.real("epsilon", 1e-5));
  y = scaleChannels(widen(reshape(y, x.shape())), widen(n[1]), widen(n[2]));
  y = relabel(n.integer("activation") ? swish(y, 1) : y, x.elementType());
  return isLast ? moveAxis(y, 1, -1) : y;
}

Outputs importSkipGroupNorm(Node &n) {
  Tensor skip = n[3].rank() == 2 ? unsqueeze(n[3], {1, 2}) : n[3];
  Tensor sum = plusOptional(n, n[0] + skip, 4);
  return {groupNorm(n, sum), sum};
}

//===- Products -----------------------------------------------------------===//

Tensor importFusedMatMul(Node &n) {
  auto factor = [&](size_t input, StringRef side) {
    Tensor x = n[input];
    bool movesBatch = n.integer(("transBatch" + side).str(), 0),
         transposes = n.integer(("trans" + side).str(), 0);
    x = movesBatch && x.rank() > 2 ? moveAxis(x, 0, -2) : x;
    return transposes && x.rank() > 1 ? moveAxis(x, -1, -2) : x;
  };
  Tensor a = factor(0, "A"), b = factor(1, "B");
  return relabel(widen(matmul(a, b)) * n.real("alpha", 1), a.elementType());
}

/// `parameters` are those that the activation has, in order.
Tensor activate(Node &n, Tensor x, std::vector<double> parameters) {
  StringRef name =
      n.choice("activation", {"", "Relu", "Tanh", "Sigmoid", "LeakyRelu",
                              "HardSigmoid", "HardSwish", "Clip"});
  size_t wanted = name == "LeakyRelu"                       ? 1
                  : name == "HardSigmoid" || name == "Clip" ? 2
                                                            : 0;
  if (parameters.size() < wanted)
    return n.graph.fail("activation {} needs {} parameters", name, wanted);
  Tensor wide = widen(x);
  Tensor y = name == "Relu"        ? relu(wide)
             : name == "Tanh"      ? tanh(wide)
             : name == "Sigmoid"   ? sigmoid(wide)
             : name == "LeakyRelu" ? leakyRelu(wide, parameters[0])
             : name == "HardSigmoid"
                 ? hardSigmoid(wide, parameters[0], parameters[1])
             : name == "HardSwish" ? hardSwish(wide)
             : name == "Clip"      ? clamp(wide, parameters[0], parameters[1])
                                   : wide;
  return relabel(y, x.elementType());
}

} // namespace

Outputs embedAndNormalize(Node &n, const Embeddings &tables, Tensor mask,
                          Tensor positions) {
  GraphBuilder &graph = n.graph;
  n.ignore({"mask_index_type"}); // It only says whether the output is used.
  Tensor ids = n[0];
  SymInt length = ids.extent(1);
  auto lookUp = [](Tensor table, Tensor indices) {
    return take(table, indices, 0, Negatives::Refused);
  };
  if (!positions)
    graph.require(Relation::Ordered, length, tables.positions.extent(0),
                  "the table of positions");
  Tensor sum = lookUp(tables.words, ids) +
               (positions ? lookUp(tables.positions, positions)
                          : slice(tables.positions, 0, 0, length));
  if (n.optional(1) && tables.segments)
    sum = sum + lookUp(tables.segments, n[1]);
  Tensor y =
      normalize(sum, -1, n.real("epsilon", defaultEpsilon)) * tables.scale +
      tables.shift;
  Type i32 = graph.ops.getI32Type();
  Tensor ends =
      mask ? squeeze(reduce(Combiner::Sum, convert(equal(mask, 1), i32), 1), 1)
           : graph.fill(i32, ids.extent(0), 0.0);
  return {y, ends, sum};
}

void addFusedOperators(OperatorTable &table, const OperatorTable &standard) {
  table["SkipLayerNormalization"] = [](Node &n) {
    return importSkipNorm(n, /*isCentered=*/true);
  };
  table["SkipSimplifiedLayerNormalization"] = [](Node &n) {
    return importSkipNorm(n, /*isCentered=*/false);
  };
  table["EmbedLayerNormalization"] = importEmbedNorm;
  table["GroupNorm"] = [](Node &n) { return groupNorm(n, n[0]); };
  table["SkipGroupNorm"] = importSkipGroupNorm;

  table["Gelu"] = [](Node &n) { return gelu(n[0]); };
  table["BiasGelu"] = [](Node &n) { return gelu(n[0] + n[1]); };
  table["FastGelu"] = [](Node &n) {
    return tanhGelu(plusOptional(n, n[0], 1));
  };
  table["QuickGelu"] = [](Node &n) {
    return swish(n[0], n.real("alpha", 1.702));
  };
  table["BiasSplitGelu"] = [](Node &n) {
    SymInt half = floorDiv(n[0].extent(-1), 2);
    Tensors parts = splitAxis(n[0] + n[1], -1, {half, half});
    return parts[0] * gelu(parts[1]);
  };
  table["BiasAdd"] = [](Node &n) { return n[0] + n[1] + n[2]; };
  computeInFloat32(
      table, {"Gelu", "BiasGelu", "FastGelu", "QuickGelu", "BiasSplitGelu"});

  table["CausalConvWithState"] =
      [conv = standard.at("CausalConvWithState")](Node &n) {
        if (n.integer("ndim", 1) != 1)
          n.graph.fail("only ndim = 1 is supported");
        for (StringRef flag : {"channels_last", "state_window"})
          refuseFlag(n, flag);
        return conv(n);
      };
  table["FusedMatMul"] = table["TransposeMatMul"] = importFusedMatMul;
  table["GemmFastGelu"] = [](Node &n) {
    return relabel(tanhGelu(widen(plusOptional(n, matmul(n[0], n[1]), 2))),
                   n[0].elementType());
  };
  table["FusedGemm"] = [gemm = standard.at("Gemm")](Node &n) {
    n.ignore({"activation_gamma"});
    return activate(
        n, gemm(n)[0].tensor,
        {n.real("activation_alpha", 0), n.real("activation_beta", 0)});
  };
  table["FusedConv"] = [conv = standard.at("Conv")](Node &n) {
    return activate(n, plusOptional(n, conv(n)[0].tensor, 3),
                    n.reals("activation_params"));
  };
  table["NhwcConv"] = [conv = standard.at("Conv")](Node &n) {
    for (size_t input : {0, 1})
      n.replaceInput(input, moveAxis(n[input], -1, 1));
    return moveAxis(conv(n)[0].tensor, 1, -1);
  };
}

} // namespace kerf::microsoft
