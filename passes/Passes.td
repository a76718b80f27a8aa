#ifndef KERF_PASSES_TD
#define KERF_PASSES_TD

include "mlir/Pass/PassBase.td"

// Each pass has its examples in test/lit/passes/, under its own name. One that
// "asks" puts a question to the tuner (ir/Decisions.h), and has a default.
class GraphPass<string name> : Pass<name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::kerf::KerfDialect"];
}

// One that looks at several functions.
class ModulePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::kerf::KerfDialect"];
}

//===- On what a frontend gives -------------------------------------------===//

def CutPass : ModulePass<"cut"> {
  let summary = "Make the marked values the model's inputs";
  let description = [{
    Afterwards the model takes just the results of its `kerf.cut`s, in their order.
    Whatever only led up to those is gone, with its requirements and functions.
    Assumes that the marks come after all that computes their sources, and that what
    follows needs no other input. Leaves alone a model with no mark.
  }];
}

def QuantizedProductsPass : GraphPass<"quantized-products"> {
  let summary = "Multiply and compare bytes, rather than the reals that they stand for";
  let description = [{
    A matmul or a conv of two dequantised tensors becomes one of their bytes, if the
    scales are even along its depth and int32 holds any sum. A max pool picks among
    bytes. Quantising what was just dequantised, by the same numbers, gives the bytes
    back. A matmul of floats by constant bytes, with a scale for each column, gets a
    `kerf.unpack`. Sees through views and reshapes. Afterwards there is no `kerf.dequantize`.
    Assumes one scalar operation a map.
  }];
}

def QuantizeWeightsPass : ModulePass<"quantize-weights"> {
  let summary = "Store the weights of matmuls and convs in 4 or 8 bits";
  let description = [{
    Each large constant of floats that a matmul or an ungrouped conv multiplies by
    becomes a `kerf.unpack`, in blocks of 32 along its depth. A lookup in the same
    constant reads that too. Assumes `share-weights`. Leaves other tables alone.
  }];
  let options = [Option<"bits", "bits", "int64_t", "0", "4 or 8; 0 leaves all as they are">,
                 Option<"roundsLhs", "rounds-lhs", "bool", "false",
                        "Let matmuls by any packed weight round their lhs to bytes">];
}

//===- On the graph -------------------------------------------------------===//

def SimplifyPass : GraphPass<"simplify"> {
  let summary = "Fold, share and drop what need not be computed";
  let description = [{
    `--canonicalize --cse`, less the rewriting of maps' bodies: folds small
    constants and arithmetic on shapes, composes chains of views and of reshapes,
    drops `x * 1` and the like, computes a map of broadcasts before broadcasting,
    and merges equal operations and requirements. Assumes nothing. Leaves large
    constants unevaluated, and never reassociates floating-point arithmetic.
  }];
}

def ShareWeightsPass : ModulePass<"share-weights"> {
  let summary = "Keep one copy of weights that the file has twice";
  let description = [{
    Exporters write a tied embedding once for the lookup, and once more, transposed,
    for the output layer. Afterwards each large constant that equals an earlier one,
    or its transpose, reads that one's elements. Assumes nothing.
  }];
}

def RecomposePass : GraphPass<"recompose"> {
  let summary = "Rebuild norms, GELU and attention from their parts";
  let description = [{
    Exporters spell these out in many ways, and each has a kernel or a form of
    its own. Assumes one scalar operation a map and that equal values are
    shared, as after `simplify`. A constant factor of the queries or the keys
    moves to the scores. Leaves attention alone if its scores or probabilities
    have another use.
  }];
}

def ChannelsLastPass : GraphPass<"channels-last"> {
  let summary = "Carry the layout of convs and pools across the graph";
  let description = [{
    Sinks the transpose that follows a conv or a pool through maps, views,
    concats, pads and reductions until it cancels against the next one, and
    moves it into the weights of a matmul that follows a flatten. Transposes
    stay only where the data enters or leaves such a region. Leaves other
    transposes alone. Asks whether a region's last conv or pool belongs to it.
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

def SpaceToDepthPass : GraphPass<"space-to-depth"> {
  let summary = "Trade a stride of 2 for four times the channels";
  let description = [{
    Only for an f32 conv with a large filter and two to four channels, which
    Winograd's algorithm can then take. Afterwards it has no padding of its own.
    Assumes that its weight needs no more scaling. Asks for each such conv.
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

def WidenLatePass : GraphPass<"widen-late"> {
  let summary = "Rearrange narrow constants before they are widened";
  let description = [{
    Moves each view and reshape of a dequantised or cast constant to the stored
    elements. Afterwards the widening comes last, where `fuse` takes it into the
    kernel that reads it. Assumes nothing.
  }];
}

def MergeProductsPass : GraphPass<"merge-products"> {
  let summary = "Make one matmul of those that share their lhs";
  let description = [{
    Merges matmuls by constant weights whose results meet again before or at the
    next contraction, with their biases and other like maps. Assumes that equal
    values are shared, and `widen-late`. Leaves alone a weight that is also used
    beside other ones, as it would be stored twice. Asks for each group.
  }];
}

def LowerPrecisionPass : ModulePass<"lower-precision"> {
  let summary = "Give each product of f32 a format of its own";
  let description = [{
    For the products by constant weights that precision/Formats.h lists. A product of
    shorts is only marked. One of bytes gets the maps that round its factors and scale
    its sums. The driver also gives it what samples have shown, which this form lacks.
    Assumes `fold-batch-norm` and `merge-products`, as it settles the weights' values.
  }];
  let options = [Option<"mix", "mix", "std::string", "", "Such as 'f32 int16*47'">];
}

def UnfoldGradientsPass : GraphPass<"unfold-gradients"> {
  let summary = "Write the gradients of filters and of attention as matmuls";
  let description = [{
    An attention's scores are then in memory. Comes before `split-sums`.
  }];
  let options = [Option<"all", "all", "bool", "true",
                        "If false, only what a CPU has no generator for: attention in f64">];
}

def TallyPass : GraphPass<"tally"> {
  let summary = "Make each sum over a batch, for each channel, a `kerf.tally`";
  let description = [{
    For sums of floats over all axes but the last, if those have many elements. Takes in
    a square, and a conversion to f64. Assumes `channels-last`, and a CPU.
  }];
  let options = [Option<"threads", "threads", "int64_t", "1", "The threads to feed">];
}

def SplitSumsPass : GraphPass<"split-sums"> {
  let summary = "Cut long sums into parts, if there are fewer results than threads";
  let description = [{
    For reductions over adjacent axes, matmuls of two matrices, the gradients of filters,
    and many updates that are added to one short vector. The parts are kept in f32 or
    wider. Assumes `recompose`, as it would hide a norm's statistics. Asks for each
    matmul that it would cut, and for any other that is deep and has few rows.
  }];
  let options = [Option<"threads", "threads", "int64_t", "1", "The threads to feed">,
                 Option<"splitsProducts", "splits-products", "bool", "true",
                        "False if `narrow` would round the parts of a product">];
}

def BoundWeightsPass : GraphPass<"bound-weights"> {
  let summary = "Prove that products of bytes need fewer bits";
  let description = [{
    For unsigned bytes by constant signed ones. Marks a conv as `kerf.small_sums` if
    its results fit in 26 bits, and any product as `kerf.small_pairs` if no pair of
    its weights is too large. A matmul with a few such pairs is first made a little
    deeper, with the same result. Assumes that no later pass reorders a weight along
    its depth.
  }];
  let options = [Option<"pairs", "pairs", "bool", "true",
                        "False if no target gains from small pairs">];
}

def HoldStatePass : ModulePass<"hold-state"> {
  let summary = "Lay the state out so that a step can change it where it is";
  let description = [{
    A part that steps append to gets that axis first, in the model's inputs and results
    too. Marks those concats as `kerf.in_place`, and likewise scatters into a part, each
    of which gets a `kerf.journal`. Follows a part into a branch that gives it. Assumes
    that no later pass changes layouts.
  }];
}

//===- On kernels ---------------------------------------------------------===//

def FusePass : GraphPass<"fuse"> {
  let summary = "Group operations into kernels";
  let description = [{
    Afterwards, each operation is in a kernel or computes a weight, and each
    output of the model has a buffer of its own. A kernel has one result, and at
    most one anchor. Only movements, formulas, widening, and a few cheap steps
    from an input are duplicated by default. Asks whether to recompute a value, and
    whether an image stays channels-first.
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
    narrow factors, and what descends from one, or from a norm that one reads,
    is narrow in memory. Arithmetic stays in f32. Leaves alone the model's inputs
    and results, weights that are not factors, and the results of reductions and
    of huge constants.
  }];
  let options = [Option<"type", "type", "std::string", [{"float16"}],
                        "float16 or bfloat16">];
}

def FoldNormsPass : GraphPass<"fold-norms"> {
  let summary = "Leave a norm to the kernels that read it";
  let description = [{
    For a norm along the last axis, of a source that is narrow in memory, with a constant
    scale and shift. Each reader must be a matmul by a weight of its own, or a product that
    adds it just before another norm. They then read the source, and take its
    `kerf.row_statistic`. Assumes `narrow`, and a GPU.
  }];
}

def MergeStemsPass : GraphPass<"merge-stems"> {
  let summary = "Make one kernel of a network's first conv and its pool";
  let description = [{
    For a conv of up to 4 inputs, 64 outputs and 7 x 7 taps whose result only a small pool
    reads. Takes in an elementwise kernel that only the conv reads. Assumes kernels of one
    result, and a GPU.
  }];
}

def AppendInPlacePass : GraphPass<"append-in-place"> {
  let summary = "Write only what is new to the state";
  let description = [{
    A kernel that gives a concat which `hold-state` marked writes just the later parts,
    and a `kerf.join` adds them to the state. Assumes `fuse`.
  }];
}

def MergeKernelsPass : GraphPass<"merge-kernels"> {
  let summary = "Give kernels several results, where that saves one";
  let description = [{
    Merges an elementwise kernel with the norm or softmax that reads it, and any
    kernel with an elementwise one or a tally that reads it in order. What others still
    read stays a result. Assumes `fuse`. Leaves transposes and serial anchors alone.
  }];
}

def ConcatInPlacePass : GraphPass<"concat-in-place"> {
  let summary = "Have kernels write into windows of their concat";
  let description = [{
    Afterwards a concat of kernels' results costs nothing. Concats that share a run
    of parts share one buffer. Assumes kernels with no ties. Leaves alone a concat
    of late size, parts whose runs are short and end within a cache line, and a
    large concat that must interleave some parts in any case.
  }];
}

def TiePass : GraphPass<"tie"> {
  let summary = "Update in place what nothing reads again";
  let description = [{
    Ties a scatter to its source, and a loop to its first state, if that is a
    temporary or a loop's state which is not read afterwards. A tied scatter copies
    nothing. Assumes kernels. Never overwrites a constant, or an input of the model
    unless that is state and has a journal.
  }];
}

def OverwritePass : GraphPass<"overwrite"> {
  let summary = "Make it safe for a result to have the buffer of the input that it `kerf.overwrites`";
  let description = [{
    Such a result is written in place if its kernel is elementwise, and the last to read
    that input. Otherwise a last kernel copies it. Assumes kernels, and that no later pass
    reorders them.
  }];
}

def PreparePass : ModulePass<"prepare"> {
  let summary = "Put weights in the form that their kernels read";
  let description = [{
    Carries out each kernel's `packing`. A view inside the kernel restores the
    weight, so its meaning is unchanged. A constant is prepared outside of all
    kernels, stays as narrow as it is, and serves its other readers in that form.
    Any other weight gets a kernel, with no schedule yet. Assumes that a conv which
    asks for Winograd qualifies.
  }];
}

def PlanMemoryPass : ModulePass<"plan-memory"> {
  let summary = "Place intermediate results in one arena";
  let description = [{
    Assumes kernels. Gives each result its `storage`, and each function a
    `kerf.arena` size. Results that are alive together do not overlap, at any
    size of the symbolic dimensions, unless they are tied or joined.
  }];
  let options = [Option<"reuse", "reuse", "bool", "true",
                        "If false, no two results overlap">,
                 Option<"together", "together", "int64_t", "0",
                        "A kernel's memory is kept from so many later ones, unless they "
                        "depend on it, so that they can run side by side">];
}

#endif
