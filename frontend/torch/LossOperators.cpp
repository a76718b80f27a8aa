// Losses.

#include "frontend/formulas/Elementwise.h"
#include "frontend/formulas/Losses.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

constexpr int64_t defaultIgnoredLabel = -100;

LossReduction reductionOf(Node &n) {
  if (n.item("reduction").text)
    return n.choice("reduction", {"mean", "sum"}) == "mean"
               ? LossReduction::Mean
               : LossReduction::Sum;
  int64_t code = n.integer("reduction", 1);
  return code == 0   ? LossReduction::None
         : code == 1 ? LossReduction::Mean
                     : LossReduction::Sum;
}

Tensor total(Tensor x) {
  return reshape(reduce(Combiner::Sum, flatten(x), 0), {});
}

Tensor reduced(LossReduction reduction, Tensor losses) {
  return reduction == LossReduction::Mean  ? mean(flatten(losses), 0)
         : reduction == LossReduction::Sum ? total(losses)
                                           : losses;
}

/// As [batch, classes, ...], which a single sample lacks the first axis of.
Tensor scoresOf(Node &n) {
  return n[0].rank() == 1 ? unsqueeze(n[0], 0) : n[0];
}

/// With `smoothing`, that share of each label is spread over all classes. Gives
/// the labels' total weight too.
Outputs lossOfLabels(Node &n, Tensor logs, LossReduction reduction,
                     double smoothing) {
  Tensor labels = withAnAxis(n.as("target", n.graph.ops.getI64Type())),
         classWeights = n.operand("weight");
  int64_t ignored = n.integer("ignore_index", defaultIgnoredLabel);
  auto lossOf = [&](Tensor x, LossReduction how) {
    return negativeLikelihood(x, labels, classWeights, ignored, how,
                              Negatives::Refused);
  };
  Tensor loss = lossOf(logs, reduction);
  Tensor weight = lossOf(n.graph.fill(logs.elementType(), logs.shape(), -1.0),
                         LossReduction::Sum);
  if (smoothing != 0) {
    Tensor weighed =
        classWeights
            ? logs * reshape(classWeights, alongAxis(logs.extent(1), logs, 1))
            : logs;
    Tensor spread = where(notEqual(labels, double(ignored)),
                          -squeeze(mean(weighed, 1), 1), 0);
    spread = reduction == LossReduction::None ? spread : total(spread);
    loss = (1 - smoothing) * loss +
           smoothing *
               (reduction == LossReduction::Mean ? spread / weight : spread);
  }
  return {loss, reduction == LossReduction::None && n.tensor(0).rank() > 1
                    ? weight * 0
                    : weight};
}

/// A comparison with each class, where a scatter would not fuse.
Tensor importLikelihoodGradient(Node &n) {
  Tensor logs = n.tensor("self").rank() == 1 ? unsqueeze(n.tensor("self"), 0)
                                             : n.tensor("self");
  Shape ofSamples(logs.shape());
  if (ofSamples.size() < 2)
    return n.graph.fail("needs a score for each class");
  SymInt classes = std::exchange(ofSamples[1], 1);
  Tensor labels = reshape(n.as("target", n.graph.ops.getI64Type()), ofSamples),
         share = -n["grad_output"];
  LossReduction reduction = reductionOf(n);
  n.ignore({"total_weight"});
  if (reduction == LossReduction::None)
    share = reshape(share, ofSamples);
  else if (reduction == LossReduction::Mean)
    share = share / n["total_weight"];
  Shape ofClasses = alongAxis(classes, logs, 1);
  if (n.has("weight"))
    share = share * reshape(n["weight"], ofClasses);
  return where(equal(labels, coordinates(n.graph, ofClasses, 0)) &
                   notEqual(labels, double(n.integer("ignore_index"))),
               share, 0);
}

Outputs crossEntropy(Node &n, Tensor scores, LossReduction reduction) {
  Tensor logs = softmax(scores, 1, /*log=*/true);
  double smoothing = n.real("label_smoothing", 0);
  if (!n.tensor("target").elementType().isFloat())
    return lossOfLabels(n, logs, reduction, smoothing);
  n.ignore({"ignore_index"});
  Tensor classes =
      convert(n.graph.sizes(logs.extent(1), {}), logs.elementType());
  Tensor terms = logs * (reshape(n["target"], logs.shape()) * (1 - smoothing) +
                         smoothing / classes);
  if (n.has("weight"))
    terms = terms * reshape(n["weight"], alongAxis(logs.extent(1), logs, 1));
  return reduced(reduction, -reduce(Combiner::Sum, terms, 1));
}

/// PyTorch computes the scores in chunks, to save memory. Here they are whole.
Tensor importLinearCrossEntropy(Node &n, LossReduction reduction) {
  n.ignore({"batch_chunk_size", "acc_policy", "acc_dtype", "allow_retain_graph",
            "compute_input_grad", "compute_linear_weight_grad",
            "compute_linear_bias_grad"});
  Tensor scores = matmul(n["input"], moveAxis(n["linear_weight"], 0, -1)) +
                  n.operand("linear_bias", 0);
  return crossEntropy(n, scores, reduction)[0].tensor;
}

Tensor importLogisticLoss(Node &n) {
  Tensor x = n[0], target = n["target"], surprise = softplus(-x);
  if (n.has("pos_weight"))
    surprise = surprise * ((n["pos_weight"] - 1) * target + 1);
  return reduced(reductionOf(n),
                 ((1 - target) * x + surprise) * n.operand("weight", 1));
}

Tensor importCtcLoss(Node &n) {
  n.ignore({"zero_infinity"}); // PyTorch applies it afterwards.
  GraphBuilder &graph = n.graph;
  Type i64 = graph.ops.getI64Type();
  auto lengths = [&](Key key) {
    return n.item(key).list
               ? graph.sizes(n.sizes(key), SymInt(std::ssize(n.sizes(key))))
               : flatten(n.as(key, i64));
  };
  Tensor logs = n[0], labels = n.as("targets", i64),
         frames = lengths("input_lengths"), counts = lengths("target_lengths");
  n.check((frames >= 0) & (frames <= graph.sizes(logs.extent(0), {})),
          "an input length must fit the input");
  n.check((counts >= 0) & (counts <= graph.sizes(labels.extent(-1), {})),
          "a target length must fit the targets");
  if (labels.rank() == 1) { // The rows follow one another.
    Tensor column =
        coordinates(graph, readSize(reduce(Combiner::Max, counts, 0), 0), 0);
    Tensor starts = unsqueeze(scan(Combiner::Sum, counts, 0) - counts, 1);
    labels = take(labels,
                  where(column < unsqueeze(counts, 1), starts + column, 0), 0);
  }
  return ctcLoss(logs, labels, frames, counts, n.integer("blank", 0));
}

} // namespace

void addLossOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add(
      "nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward",
      [](Node &n) { return lossOfLabels(n, scoresOf(n), reductionOf(n), 0); });
  table.add("nll_loss_backward nll_loss2d_backward", importLikelihoodGradient);
  table.add("cross_entropy_loss", [](Node &n) {
    return crossEntropy(n, scoresOf(n), reductionOf(n));
  });
  table.add("torch_nn::_linear_cross_entropy_batch_chunked", [](Node &n) {
    return importLinearCrossEntropy(n, reductionOf(n));
  });
  table.add(
      "torch_nn::_linear_cross_entropy_batch_chunked_no_reduction",
      [](Node &n) { return importLinearCrossEntropy(n, LossReduction::None); });
  table.add("binary_cross_entropy_with_logits", importLogisticLoss);
  table.add("mse_loss", [](Node &n) {
    return reduced(reductionOf(n), pow(n[0] - n[1], 2));
  });
  table.add("l1_loss",
            [](Node &n) { return reduced(reductionOf(n), abs(n[0] - n[1])); });
  table.add("smooth_l1_loss", [](Node &n) {
    Tensor gap = abs(n[0] - n[1]), knee = n.operand("beta", 1);
    return reduced(reductionOf(n),
                   where(gap < knee, 0.5 * gap * gap / knee, gap - 0.5 * knee));
  });
  table.add("_ctc_loss", importCtcLoss);
}

} // namespace kerf::torch
