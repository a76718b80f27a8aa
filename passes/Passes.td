#ifndef KERF_PASSES_TD
#define KERF_PASSES_TD

include "mlir/Pass/PassBase.td"

// Each pass has its examples in test/lit/passes/, under its own name.
class GraphPass<string name> : Pass<name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::kerf::KerfDialect"];
}

def SimplifyPass : GraphPass<"simplify"> {
  let summary = "Fold, share and drop what need not be computed";
  let description = [{
    Folds small constants and arithmetic on shapes, composes chains of views and
    of reshapes, drops `x * 1` and the like, computes a map of broadcasts before
    broadcasting, and merges equal operations. Assumes nothing. Leaves large
    constants unevaluated, and never reassociates floating-point arithmetic.
  }];
}

def RecomposePass : GraphPass<"recompose"> {
  let summary = "Rebuild norms, GELU and attention from their parts";
  let description = [{
    Exporters spell these out in many ways, and each has a kernel or a form of
    its own. Assumes one scalar operation a map and that equal values are
    shared, as after `simplify`. Leaves attention alone if its scores or
    probabilities have another use.
  }];
}

def ChannelsLastPass : GraphPass<"channels-last"> {
  let summary = "Carry the layout of convs and pools across the graph";
  let description = [{
    Sinks the transpose that follows a conv or a pool through maps, views,
    concats, pads and reductions until it cancels against the next one, and
    moves it into the weights of a matmul that follows a flatten. Transposes
    stay only where the data enters or leaves such a region. Leaves other
    transposes alone.
  }];
}

def FoldBatchNormPass : GraphPass<"fold-batch-norm"> {
  let summary = "Move per-channel scales into the weights before them";
  let description = [{
    Turns a chain of constant per-channel scales and shifts after a conv or a
    matmul into scaled weights and one bias. Sees through reshapes and
    transposes that keep the channels on one axis. Leaves alone a chain that has
    no scale, and weights that are not constant, are shared, or have 16 bits.
  }];
}

def ShrinkEarlyPass : GraphPass<"shrink-early"> {
  let summary = "Make tensors smaller before working on them, rather than after";
  let description = [{
    Computes only the rows of maps, norms, matmuls and attention that a slice
    keeps, if that is at most half of them. Sums a pool before a 1x1 conv
    instead of after it. Assumes recomposed attention, and that no transpose
    lies between the conv and the pool.
  }];
}

def PlacePaddingPass : GraphPass<"place-padding"> {
  let summary = "Put a conv's zero padding where it costs least";
  let description = [{
    A conv absorbs a zero pad before it. A conv of very few channels does the
    reverse: with no padding of its own, a whole row of its window is one run of
    memory. Assumes that no transpose lies between the two.
  }];
  let options = [Option<"channelMultiple", "channel-multiple", "int64_t", "1",
                        "Pad those few channels too, so that pixels align">];
}

def FusePass : GraphPass<"fuse"> {
  let summary = "Group operations into kernels";
  let description = [{
    Afterwards, each operation is in a kernel or computes a weight, and each
    result of the model comes from a kernel of its own. A kernel has at most one
    anchor. Only views, reshapes, stretches, widenings of 16-bit floats, fills
    and iotas are ever duplicated.
  }];
  let options = [Option<"merge", "merge", "bool", "true",
                        "If false, each operation is a kernel by itself">,
                 Option<"forCpu", "for-cpu", "bool", "false",
                        "Leave out large transposes after an anchor, and maps "
                        "before a wide product">];
}

def NarrowPass : GraphPass<"narrow"> {
  let summary = "Keep activations, and the factors of contractions, in 16 bits";
  let description = [{
    Assumes kernels. Afterwards each f32 matmul, conv and attention multiplies
    narrow factors, and what descends from one is narrow in memory. Arithmetic
    stays in f32. Leaves alone the model's inputs and results, weights that are
    not factors, and the results of reductions and of huge constants.
  }];
  let options = [Option<"type", "type", "std::string", [{"float16"}],
                        "float16 or bfloat16">];
}

def WinogradPass : GraphPass<"winograd"> {
  let summary = "Transform the filters of convs that are scheduled for Winograd";
  let description = [{
    Replaces the conv of each kernel whose schedule has `winograd=m`, and gives
    it the transformed filter as a weight. Assumes that the conv qualifies.
  }];
}

def PackPass : GraphPass<"pack"> {
  let summary = "Lay out weights in the order that kernels read them";
  let description = [{
    Where a schedule has `panel=n` and the anchor's second operand is a weight,
    cuts that into zero-padded panels of n columns. With `group=g`, each column
    has g consecutive rows side by side. A view inside the kernel restores the
    operand, so the kernel's meaning is unchanged.
  }];
}

def PlanMemoryPass : GraphPass<"plan-memory"> {
  let summary = "Place intermediate results in one arena";
  let description = [{
    Assumes kernels. Gives each that is not a result of the model an aligned
    `offset`, and the function a `kerf.arena` size. Results that are alive
    together do not overlap, at any size of the symbolic dimensions. One whose
    size is late gets a slot instead.
  }];
  let options = [Option<"reuse", "reuse", "bool", "true",
                        "If false, no two results overlap">];
}

#endif
