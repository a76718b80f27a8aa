#ifndef KERF_PASSES_TD
#define KERF_PASSES_TD

include "mlir/Pass/PassBase.td"

// Each entry says what its pass assumes, guarantees and leaves alone, in the terms of
// docs/architecture.md. A pass that asks the tuner (ir/Decisions.h) has a default answer.
//
// "Before" and "After" are one function of test/lit/passes/NAME.mlir, as kerf-opt prints
// it for the file's first RUN line, with "..." for what is left out.
// test/e2e/test_pass_entries.py checks them.

class GraphPass<string name> : Pass<name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::kerf::KerfDialect"];
}

// One that looks at several functions.
class ModulePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::kerf::KerfDialect"];
}

//===- On what a frontend gives -------------------------------------------===//

def CutPass : ModulePass<"cut"> {
  let summary = "Make the values that `--from` names the model's inputs";
  let description = [{
    The frontend marks each such value with a `kerf.cut`. Afterwards the model takes only
    the marked values, in their order. Everything that only led up to them is gone,
    including its requirements and functions. Assumes that the marks come after everything
    that computes their sources, and that the rest of the model needs no other input.
    Leaves a model with no mark alone.

    Before, in @main:
        %1 = kerf.concat %0, %0 axis 0 : f32[N], f32[N] -> f32[2*N]
        %2 = kerf.cut "middle" %1 : f32[2*N] -> f32[middle_0]
        ...
        %4 = kerf.map %2 : f32[middle_0] -> f32[middle_0] "math.exp"
    After:
        func.func @main(%arg0: !kerf.tensor<f32[middle_0]> {kerf.name = "middle"}, ...
        %0 = kerf.map %arg0 : f32[middle_0] -> f32[middle_0] "math.exp"
  }];
}

def QuantizedProductsPass : GraphPass<"quantized-products"> {
  let summary = "Compute on quantised integers instead of their dequantised values";
  let description = [{
    A matmul or a conv of two dequantised tensors multiplies their bytes instead, if the
    scales are the same all along its depth and int32 can hold any sum. A max pool picks
    among the bytes. A value that is dequantised and then quantised with the same numbers
    is replaced by the original bytes. A matmul of floats by constant bytes, with a scale
    for each column, gets a `kerf.unpack`. The pass sees through views and reshapes, and
    afterwards there is no `kerf.dequantize`. Assumes that each map has one scalar operation.

    Before, in @through_a_transpose:
        %3 = kerf.dequantize %arg0, ...
        %4 = kerf.dequantize %arg1, ...
        %5 = kerf.view %4 [i1, i0] : f32[4, 4] -> f32[4, 4]
        %6 = kerf.matmul %3, %5 : f32[4, 4], f32[4, 4] -> f32[4, 4]
    After:
        %0 = kerf.view %arg1 [i1, i0] : i8[4, 4] -> i8[4, 4]
        %1 = kerf.matmul %arg0, %0 : ui8[4, 4], i8[4, 4] -> i32[4, 4]
        %2 = kerf.map %1 : i32[4, 4] -> f32[4, 4] "arith.sitofp"
        ...
        %6 = kerf.map %2, %5 : ... "arith.mulf"
  }];
}

def QuantizeWeightsPass : ModulePass<"quantize-weights"> {
  let summary = "Store the weights of matmuls and convs in 4 or 8 bits";
  let description = [{
    Each large float constant that a matmul or an ungrouped conv multiplies by becomes a
    `kerf.unpack`, with a scale for each block of 32 along its depth. An embedding lookup
    in the same constant reads the packed form too. Assumes that `share-weights` has run.
    Leaves other embedding tables alone.

    Before, in @a_tied_table_reads_the_same_codes:
        %0 = kerf.constant dense_resource<w> ...
        %1 = kerf.view %0 [i1, i0] : f32[96, 64] -> f32[64, 96]
        %2 = kerf.matmul %arg0, %1 ...
        %4 = kerf.gather %0 ...
    After:
        %49 = kerf.unpack bits 4 block 32 ... -> f32[64, 96]
        %50 = kerf.view %49 [i1, i0] : f32[64, 96] -> f32[96, 64]
        %51 = kerf.matmul %arg0, %49 ...
        %53 = kerf.gather %50 ...
  }];
  let options = [Option<"bits", "bits", "int64_t", "0", "4 or 8; 0 leaves all as they are">,
                 Option<"roundsLhs", "rounds-lhs", "bool", "false",
                        "Let matmuls by any packed weight round their lhs to bytes">];
}

//===- On the graph -------------------------------------------------------===//

def SimplifyPass : GraphPass<"simplify"> {
  let summary = "Fold, share and drop what need not be computed";
  let description = [{
    This is `--canonicalize --cse`, except that it does not rewrite the bodies of maps. It
    folds small constants and arithmetic on shapes, composes chains of views and of
    reshapes, drops `x * 1` and the like, applies a map before a broadcast instead of
    after it, and merges equal operations and requirements. Assumes nothing. Leaves large
    constants unevaluated, and never reassociates floating-point arithmetic.

    Before, in @identities_vanish:
        %0 = kerf.view %arg0 [i1, i0] : f32[N, 3] -> f32[3, N]
        %1 = kerf.fill(1.000000e+00 : f32) : f32[3, N]
        %2 = kerf.map %1, %0 : ... "arith.mulf"
        %3 = kerf.view %2 [i1, i0] : f32[3, N] -> f32[N, 3]
        return %3 : !kerf.tensor<f32[N, 3]>
    After:
        return %arg0 : !kerf.tensor<f32[N, 3]>
  }];
}

def ShareWeightsPass : ModulePass<"share-weights"> {
  let summary = "Keep one copy of weights that the file has twice";
  let description = [{
    Exporters write a tied embedding once for the lookup, and again, transposed, for the
    output layer. Afterwards each large constant that equals an earlier one, or its
    transpose, reads the earlier one's elements. Assumes nothing.

    Before, in @a_transposed_copy:
        %0 = kerf.constant dense<1.000000e+00> ... : f32[128, 64]
        %1 = kerf.constant dense<1.000000e+00> : tensor<64x128xf32> : f32[64, 128]
    After:
        %0 = kerf.constant dense<1.000000e+00> ... : f32[128, 64]
        %1 = kerf.constant dense<1.000000e+00> : tensor<128x64xf32> : f32[128, 64]
        %2 = kerf.view %1 [i1, i0] : f32[128, 64] -> f32[64, 128]
  }];
}

def RecomposePass : GraphPass<"recompose"> {
  let summary = "Rebuild norms, GELU and attention from their parts";
  let description = [{
    Exporters spell these out in many ways, and each is faster as one operation. A
    constant factor of the queries or the keys moves to the scores. Assumes that each map
    has one scalar operation and that equal values are shared, as they are after
    `simplify`. Leaves attention alone if its scores or probabilities have another use.

    Before, in @attention:
        %0 = kerf.view %arg0 [i1, i0] : f32[T, 4] -> f32[4, T]
        %1 = kerf.matmul %arg0, %0 ...
        %2 = kerf.map %arg1, %1 : ... "arith.addf"
        %3 = kerf.softmax %2 over [1] ...
        %4 = kerf.matmul %3, %arg0 ...
    After:
        %0 = kerf.attention %arg0, %arg0, %arg0 with %arg1 ... {
          ... arith.addf ...
        }
  }];
}

def ChannelsLastPass : GraphPass<"channels-last"> {
  let summary = "Carry the layout of convs and pools across the graph";
  let description = [{
    Convs and pools are channels-last, so the importer puts a transpose on each side of
    them. This pass moves the transpose that follows one down through maps, views, concats,
    pads and reductions, until it cancels against the next. If it meets a flatten and a
    matmul, it goes into the matmul's weights. Afterwards such transposes remain only where
    data enters or leaves a channels-last region. Leaves other transposes alone. Asks the
    tuner whether the last conv or pool of a region belongs to that region.

    Before, in @transposes_cancel:
        %0 = kerf.pool max %arg0 ... -> f32[N, 7, 3]
        %1 = kerf.view %0 [i0, i2, i1] : f32[N, 7, 3] -> f32[N, 3, 7]
        %2 = kerf.map %1 : f32[N, 3, 7] -> f32[N, 3, 7] "math.exp"
        ...
        %5 = kerf.softmax %4 over [1] : f32[N, 6, 8] -> f32[N, 6, 8]
        %6 = kerf.view %5 [i0, i2, i1] : f32[N, 6, 8] -> f32[N, 8, 6]
    After:
        %0 = kerf.pool max %arg0 ... -> f32[N, 7, 3]
        %1 = kerf.map %0 : f32[N, 7, 3] -> f32[N, 7, 3] "math.exp"
        ...
        %4 = kerf.softmax %3 over [2] : f32[N, 8, 6] -> f32[N, 8, 6]
  }];
}

def FoldBatchNormPass : GraphPass<"fold-batch-norm"> {
  let summary = "Move per-channel scales into the weights before them";
  let description = [{
    A run of constant per-channel scales and shifts after a conv or a matmul becomes
    scaled weights and one bias. The pass sees through reshapes and transposes that keep
    the channels on one axis. Leaves alone a run that has no scale, and weights that are
    not constant, are shared, or have 16 bits.

    Before, in @scale_moves_into_the_weights:
        %0 = kerf.constant dense<[[1.000000e+00, 2.000000e+00]]> ...
        %1 = kerf.constant dense<[3.000000e+00, 5.000000e+00]> ...
        %2 = kerf.view %1 [i1] : f32[2] -> f32[N, 2]
        %3 = kerf.matmul %arg0, %0 ...
        %4 = kerf.map %3, %2 : ... "arith.addf"
        %5 = kerf.map %2, %4 : ... "arith.mulf"
    After:
        %0 = kerf.constant dense<[9.000000e+00, 2.500000e+01]> ...
        %1 = kerf.constant dense<[[3.000000e+00, 1.000000e+01]]> ...
        %2 = kerf.matmul %arg0, %1 ...
        %3 = kerf.view %0 [i1] : f32[2] -> f32[N, 2]
        %4 = kerf.map %2, %3 : ... "arith.addf"
  }];
}

def ShrinkEarlyPass : GraphPass<"shrink-early"> {
  let summary = "Make tensors smaller before working on them, rather than after";
  let description = [{
    If a slice keeps at most half of the rows of a map, a norm, a matmul or an attention,
    only those rows are computed. A pool that sums moves ahead of a 1x1 conv. Assumes that
    attention has been recomposed, and that no transpose lies between the conv and the pool.

    Before, in @only_a_sum_is_pooled_first:
        %0 = kerf.conv %arg0, %arg1 ... -> f32[N, 8, 3]
        %1 = kerf.pool sum %0 ... -> f32[N, 4, 3]
    After:
        %0 = kerf.pool sum %arg0 ... -> f32[N, 4, 3]
        %1 = kerf.conv %0, %arg1 ... -> f32[N, 4, 3]
  }];
}

def SpaceToDepthPass : GraphPass<"space-to-depth"> {
  let summary = "Trade a stride of 2 for four times the channels";
  let description = [{
    Applies to an f32 conv of two to eight input channels, so that Winograd's algorithm can
    take it. Afterwards the conv has no padding of its own. Assumes that no later pass
    scales its weight. Asks the tuner about each such conv. By default it rewrites only
    those with a large filter, a large image and at most four channels.

    Before, in @a_stem:
        %0 = kerf.conv %arg0, %arg1 strides [2, 2] ...
            : f32[1, 64, 64, 3], f32[7, 7, 3, 1, 16] -> f32[1, 32, 32, 16]
    After:
        %0 = kerf.pad %arg0 ... -> f32[1, 70, 70, 3]
        %1 = kerf.view %0 ... -> f32[1, 35, 35, 12]
        ...
        %6 = kerf.conv %1, %5 strides [1, 1] ...
            : f32[1, 35, 35, 12], f32[4, 4, 12, 1, 16] -> f32[1, 32, 32, 16]
  }];
}

def PlacePaddingPass : GraphPass<"place-padding"> {
  let summary = "Put a conv's zero padding where it costs least";
  let description = [{
    Most convs absorb a pad of zeros that comes before them. A conv of very few channels
    does the reverse: once it has no padding of its own, each row of its window is
    contiguous in memory. Assumes that no transpose lies between the pad and the conv.

    Before, in @narrow_conv_gives_it_up:
        %0 = kerf.conv %arg0, %arg1 ... before [1] after [1] ...
    After:
        %0 = kerf.pad %arg0 before [0, 1, 0] after [0, 1, 0] ...
        %1 = kerf.conv %0, %arg1 ... before [0] after [0] ...
  }];
  let options = [Option<"channelMultiple", "channel-multiple", "int64_t", "1",
                        "Pad those few channels too, so that pixels align">];
}

def WidenLatePass : GraphPass<"widen-late"> {
  let summary = "Rearrange narrow constants before they are widened";
  let description = [{
    Each view and reshape of a dequantised or cast constant moves to the stored elements.
    Afterwards the conversion to the wider type comes last, where `fuse` takes it into the
    kernel that reads it, so the constant stays narrow in the library. Assumes nothing.

    Before, in @the_transpose_comes_first:
        %1 = kerf.map %0 : f16[64, 128] -> f32[64, 128] ...
        %2 = kerf.view %1 [i1, i0] : f32[64, 128] -> f32[128, 64]
    After:
        %1 = kerf.view %0 [i1, i0] : f16[64, 128] -> f16[128, 64]
        %2 = kerf.map %1 : f16[128, 64] -> f32[128, 64] ...
  }];
}

def MergeProductsPass : GraphPass<"merge-products"> {
  let summary = "Make one matmul of those that share their left operand";
  let description = [{
    Merges matmuls by constant weights whose results meet again at or before the next
    contraction, such as a query, a key and a value. Their biases and other matching maps
    are merged too. Assumes that equal values are shared, and that `widen-late` has run.
    Leaves alone a weight that is also used beside other weights, as it would be stored
    twice. Asks the tuner about each group.

    Before, in @gate_and_up:
        %2 = kerf.matmul %arg0, %0 : f32[N, 1], f32[1, 2] -> f32[N, 2]
        %3 = kerf.matmul %arg0, %1 : f32[N, 1], f32[1, 2] -> f32[N, 2]
    After:
        %1 = kerf.matmul %arg0, %0 : f32[N, 1], f32[1, 4] -> f32[N, 4]
        %2 = kerf.view %1 [i0, i1] : f32[N, 4] -> f32[N, 2]
        %3 = kerf.view %1 [i0, i1 + 2] : f32[N, 4] -> f32[N, 2]
  }];
}

def LowerPrecisionPass : ModulePass<"lower-precision"> {
  let summary = "Give each f32 matmul and conv a number format of its own";
  let description = [{
    Applies to the products by constant weights that precision/Formats.h lists. A product
    in 16-bit integers ("shorts") is only marked, as its kernel does the rounding. A product
    in bytes gets maps that round its factors and scale its sums. The driver also passes in
    what it has learnt from samples, which kerf-opt cannot. Assumes that `fold-batch-norm`
    and `merge-products` have run, as this pass fixes the values of the weights.

    Before, in @main:
        %5 = kerf.matmul %4, %1 : f32[N, 64], f32[64, 128] -> f32[N, 128]
    After:
        %5 = kerf.matmul %4, %1 {kerf.format = "int16", kerf.shorts}
            : f32[N, 64], f32[64, 128] -> f32[N, 128]
  }];
  let options = [Option<"mix", "mix", "std::string", "", "Such as 'f32 int16*47'">];
}

def UnfoldGradientsPass : GraphPass<"unfold-gradients"> {
  let summary = "Write the gradients of filters and of attention as matmuls";
  let description = [{
    This is for targets that have no generator for those gradients. Afterwards an
    attention's scores are in memory. It must run before `split-sums`.

    Before, in @a_filter:
        %0 = kerf.filter_gradient %arg0, %arg1 taps [3] ... -> f32[1, 6, 3, 2]
    After:
        %0 = kerf.pad %arg0 ... -> f32[2, 10, 4]
        %1 = kerf.view %0 ... -> f32[2, 16, 6]
        ...
        %4 = kerf.matmul %3, %1 : f32[2, 3, 16], f32[2, 16, 6] -> f32[2, 3, 6]
        %5 = kerf.reshape %4 : f32[2, 3, 6] -> f32[1, 6, 3, 2]
  }];
  let options = [Option<"all", "all", "bool", "true",
                        "If false, only what a CPU has no generator for: attention in f64">];
}

def TallyPass : GraphPass<"tally"> {
  let summary = "Turn per-channel sums over a batch into `kerf.tally`";
  let description = [{
    A tally can later join the kernel that computes its terms. Applies to a sum of floats
    over all axes but the last, if those have many elements. A square or a conversion to
    f64 before the sum is absorbed. Assumes a CPU, and that `channels-last` has run.

    Before, in @a_sum_of_squares:
        %0 = kerf.map %arg0, %arg0 : ... "arith.mulf"
        %1 = kerf.reduce sum %0 over [0, 1] : f32[8, 10, 16] -> f32[1, 1, 16]
    After:
        %0 = kerf.tally squares %arg0 : f32[8, 10, 16] -> f64[16]
        %1 = kerf.map %0 : f64[16] -> f32[16] "arith.truncf"
        %2 = kerf.reshape %1 : f32[16] -> f32[1, 1, 16]
  }];
  let options = [Option<"threads", "threads", "int64_t", "1", "The threads to feed">];
}

def SplitSumsPass : GraphPass<"split-sums"> {
  let summary = "Cut long sums into parts, if there are fewer results than threads";
  let description = [{
    Applies to reductions over adjacent axes, matmuls of two matrices, the gradients of
    filters, and scatters that add many updates to one short vector. The parts are kept in
    f32 or wider. Assumes that `recompose` has run, as a norm could not be recognised once
    its sums were cut. Asks the tuner about each matmul that it would cut, and about any
    other that is deep and has few rows.

    Before, in @a_full_reduction:
        %0 = kerf.reduce max %arg0 over [0, 1] : f32[2000, 1000] -> f32[1, 1]
    After:
        %0 = kerf.reshape %arg0 : f32[2000, 1000] -> f32[1, 8, 250000, 1]
        %1 = kerf.reduce max %0 over [2] : f32[1, 8, 250000, 1] -> f32[1, 8, 1, 1]
        %2 = kerf.reduce max %1 over [1] : f32[1, 8, 1, 1] -> f32[1, 1, 1, 1]
        %3 = kerf.reshape %2 : f32[1, 1, 1, 1] -> f32[1, 1]
  }];
  let options = [Option<"threads", "threads", "int64_t", "1", "The threads to feed">,
                 Option<"splitsProducts", "splits-products", "bool", "true",
                        "False if `narrow` would round the parts of a product">];
}

def BoundWeightsPass : GraphPass<"bound-weights"> {
  let summary = "Prove that products of bytes need fewer bits";
  let description = [{
    Applies to products of unsigned bytes by constant signed bytes. Marks a conv as
    `kerf.small_sums` if its results fit in 26 bits. Marks any product as `kerf.small_pairs`
    if each two neighbouring weights add up to at most 128 in magnitude. A matmul with a few
    larger pairs first gets extra rows for the excess, which keeps its result. Assumes
    that no later pass reorders a weight along its depth.

    Before, in @pairs_of_at_most_128:
        %0 = kerf.constant dense<[[127], [1], [-1], [-127]]> ...
        %1 = kerf.matmul %arg0, %0 : ui8[N, 4], i8[4, 1] -> i32[N, 1]
    After:
        %1 = kerf.matmul %arg0, %0 {kerf.small_pairs} : ui8[N, 4], i8[4, 1] -> i32[N, 1]
  }];
  let options = [Option<"pairs", "pairs", "bool", "true",
                        "False if no target gains from small pairs">];
}

def HoldStatePass : ModulePass<"hold-state"> {
  let summary = "Lay out a session's state so that a step can update it in place";
  let description = [{
    If steps append to a state tensor, the axis that grows becomes its first, in the model's
    inputs and results too. The concats that append are marked `kerf.in_place`. So are
    scatters into the state, and each of those gets a `kerf.journal`, from which a failed
    step is undone. The pass follows a state tensor into a branch that returns it. Assumes
    that no later pass changes layouts.

    Before, in @the_axis_that_grows_comes_first:
        %1 = kerf.concat %arg1, %0 axis 1 : f32[2, T, 8], f32[2, S, 8] -> f32[2, S + T, 8]
    After:
        %1 = kerf.view %0 [i1, i0, i2] : f32[2, S, 8] -> f32[S, 2, 8]
        %2 = kerf.concat %arg1, %1 axis 0 {kerf.in_place}
            : f32[T, 2, 8], f32[S, 2, 8] -> f32[S + T, 2, 8]
  }];
}

//===- On kernels ---------------------------------------------------------===//

def FusePass : GraphPass<"fuse"> {
  let summary = "Group operations into kernels";
  let description = [{
    Afterwards each operation is in a kernel or computes a weight, and each output of the
    model has a buffer of its own. A kernel has one result and at most one anchor. By
    default, the only operations that are copied into several kernels are movements,
    formulas, widening conversions, and a few cheap steps from an input. Asks the tuner
    whether to recompute a value, and whether an image stays channels-first.

    Before, in @prologue_and_epilogue:
        %0 = kerf.map %arg0 : ... "math.exp"
        %1 = kerf.matmul %0, %arg0 ...
        %2 = kerf.map %1, %arg0 : ... "arith.addf"
        %3 = kerf.view %2 [i1, i0] ...
    After:
        %0 = kerf.kernel(%arg0) ... {
        ^bb0(%arg1: ...):
          %1 = kerf.map %arg1 : ... "math.exp"
          %2 = kerf.matmul %1, %arg1 ...
          %3 = kerf.map %2, %arg1 : ... "arith.addf"
          %4 = kerf.view %3 [i1, i0] ...
          kerf.yield %4 ...
        }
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
    Afterwards each f32 matmul, conv and attention multiplies 16-bit factors. A tensor is
    stored in 16 bits if it descends from one of those, or from a norm that one of those
    reads. Arithmetic stays in f32. Assumes that `fuse` has run. Leaves alone the model's
    inputs and results, weights that are not factors, the results of reductions, and
    results that hold a constant too large for the narrow type.

    Before, in @layers:
        %0 = kerf.constant ... : f32[2, 2]
        %1 = kerf.kernel(%arg0, %0, %arg1) : f32[4, 2], f32[2, 2], f32[4, 2] -> f32[4, 2] ...
        %2 = kerf.kernel(%1, %0) : f32[4, 2], f32[2, 2] -> f32[4, 2] ...
    After:
        %0 = kerf.constant ... : bf16[2, 2]
        %1 = kerf.kernel(%arg0, %0, %arg1) : f32[4, 2], bf16[2, 2], f32[4, 2] -> bf16[4, 2] ...
        %2 = kerf.kernel(%1, %0) : bf16[4, 2], bf16[2, 2] -> f32[4, 2] ...
  }];
  let options = [Option<"type", "type", "std::string", [{"float16"}],
                        "float16 or bfloat16">];
}

def MergeStemsPass : GraphPass<"merge-stems"> {
  let summary = "Make one kernel of a network's first conv and its pool";
  let description = [{
    Applies to a conv of up to 4 inputs, 64 outputs and 7 x 7 taps whose only reader is a
    small pool. An elementwise kernel that only the conv reads is merged too. Assumes a
    GPU, and that each kernel has one result.

    Before, in @a_conv_and_its_pool:
        %0 = kerf.kernel(%arg0, %arg1) ... { ... kerf.conv ... "math.tanh" ... }
        %1 = kerf.kernel(%0) ... { ... kerf.pool max ... }
    After:
        %0 = kerf.kernel(%arg0, %arg1) ... {
          ... kerf.conv ... "math.tanh"
          %3 = kerf.pool max %2 ...
        }
  }];
}

def AppendInPlacePass : GraphPass<"append-in-place"> {
  let summary = "Write only what is new to the state";
  let description = [{
    If a kernel's result is a concat that `hold-state` has marked, the kernel writes only
    the new parts, behind the old ones. A `kerf.join` then stands for the whole, and costs
    nothing. Assumes that `fuse` has run. Leaves all other concats alone.

    Before, in @only_the_new_rows_are_written:
        %0 = kerf.kernel(%arg0, %arg1) ... {
          ...
          %2 = kerf.concat %arg3, %1 axis 0 {kerf.in_place} ... -> f32[S + T, 8]
          ...
        }
    After:
        %0 = kerf.kernel(%arg0) ... {
          ...
          %3 = kerf.part %2 axis 0 at [T] : f32[S, 8] -> f32[S + T, 8]
          ...
        }
        %1 = kerf.join %arg1, %0 ...
  }];
}

def MergeKernelsPass : GraphPass<"merge-kernels"> {
  let summary = "Merge two kernels into one that has several results";
  let description = [{
    Merges an elementwise kernel with the norm or softmax that reads it. Also merges a
    kernel with an elementwise kernel or a tally that reads it in order. A value that other
    kernels still read stays a result. Assumes that `fuse` has run. Leaves transposes and
    serial anchors alone.

    Before, in @a_sum_and_its_norm:
        %0 = kerf.kernel(%arg0, %arg1) ... { ... "arith.addf" ... }
        %1 = kerf.kernel(%0) ... { ... kerf.norm ... }
    After:
        %0:2 = kerf.kernel(%arg0, %arg1) ... {
          ...
          %1 = kerf.map %arg2, %arg3 : ... "arith.addf"
          %2 = kerf.norm %1 ...
          kerf.yield %2, %1 ...
        }
  }];
}

def ConcatInPlacePass : GraphPass<"concat-in-place"> {
  let summary = "Let kernels write straight into the result of their concat";
  let description = [{
    Afterwards a concat of kernels' results costs nothing: each kernel writes a `kerf.part`
    of one buffer. Concats that share a run of parts share that buffer. Assumes kernels with
    no ties. Leaves alone a concat of late size, parts whose contiguous runs are short and
    end within a cache line, and a large concat that must interleave some parts in any case.

    Before, in @kernels_write_their_windows:
        %0 = kerf.kernel(%arg0) : f32[N, 32] -> f32[N, 32] { ... }
        %1 = kerf.kernel(%arg0) : f32[N, 32] -> f32[N, 32] { ... }
        %2 = kerf.kernel(%0, %1) ... { ... kerf.concat %arg1, %arg2 axis 1 ... }
    After:
        %0 = kerf.kernel(%arg0) ... -> f32[N, 64] { ... kerf.part %3 axis 1 at [0] ... }
        %1 = kerf.kernel(%arg0) ... -> f32[N, 64] { ... kerf.part %3 axis 1 at [32] ... }
        %2 = kerf.join %0, %1 ...
  }];
}

def TiePass : GraphPass<"tie"> {
  let summary = "Update in place what nothing reads again";
  let description = [{
    A result that is tied to an input takes over that input's buffer, so a tied scatter
    copies nothing. Ties a scatter to its source, and a loop to its first state, if that
    value is a temporary or a loop's state and is not read afterwards. Assumes that `fuse`
    has run. Never overwrites a constant. Never overwrites an input of the model either,
    unless that input is a session's state and has a journal.

    Before, in @only_the_input_is_copied:
        %0 = kerf.kernel(%arg0, %arg1, %arg2) : ... { ... kerf.scatter ... }
        %1 = kerf.kernel(%0, %arg1, %arg2) : ... { ... kerf.scatter ... }
    After:
        %0 = kerf.kernel(%arg0, %arg1, %arg2) : ... { ... kerf.scatter ... }
        %1 = kerf.kernel(%0, %arg1, %arg2) {ties = array<i64: 0>} : ... { ... kerf.scatter ... }
  }];
}

def OverwritePass : GraphPass<"overwrite"> {
  let summary = "Make it safe for a caller to pass one buffer as an input and as a result";
  let description = [{
    `kerf.overwrites` on a result names the input whose buffer it may share. The result is
    written in place if its kernel is elementwise and is the last to read that input.
    Otherwise a final kernel copies it there. Assumes that `fuse` has run, and that no later
    pass reorders the kernels.

    Before, in @a_product_reads_other_elements:
        %0 = kerf.kernel(%arg0) ... { ... kerf.matmul %arg1, %arg1 ... }
        return %0 ...
    After:
        %0 = kerf.kernel(%arg0) ... { ... kerf.matmul %arg1, %arg1 ... }
        %1 = kerf.kernel(%0) ... { ... kerf.yield %arg1 ... }
        return %1 ...
  }];
}

def PreparePass : ModulePass<"prepare"> {
  let summary = "Put weights in the form that their kernels read";
  let description = [{
    Carries out each kernel's `packing`. A view inside the kernel restores the weight's
    shape, so the kernel means the same. A constant is prepared outside of all kernels and
    keeps its element type, and its other readers use the same form. Any other weight is
    prepared by a new kernel, which has no schedule yet. Assumes that Winograd's algorithm
    can take each conv that asks for it.

    Before, in @a_ragged_strip_is_padded:
        %0 = kerf.constant dense<[[1, 2, 3], [4, 5, 6]]> ...
        %1 = kerf.kernel packing <width = 2>(%arg0, %0) ... {
          ...
          %2 = kerf.matmul %arg1, %arg2 ...
        }
    After:
        %0 = kerf.constant dense<[[[1, 2], [4, 5]], [[3, 0], [6, 0]]]> ...
        %1 = kerf.kernel packing <width = 2>(%arg0, %0) ... {
          ...
          %2 = kerf.view %arg2 [floordiv(i1, 2), i0, mod(i1, 2)] : i32[2, 2, 2] -> i32[2, 3]
          %3 = kerf.matmul %arg1, %2 ...
        }
  }];
}

def PlanMemoryPass : ModulePass<"plan-memory"> {
  let summary = "Place intermediate results in one arena";
  let description = [{
    Gives each result its `storage`, and each function a `kerf.arena` size. Two results that
    are alive together do not overlap at any size of the symbolic dimensions, unless they
    are tied or joined. Assumes that `fuse` has run.

    Before, in @a_chain_takes_turns:
        %0 = kerf.kernel(%arg0) : ...
        %1 = kerf.kernel(%0) : ...
        %2 = kerf.kernel(%1) : ...
        %3 = kerf.kernel(%2) : ...
    After:
        ... attributes {kerf.arena = #kerf<ints[128*N]>} {
        %0 = kerf.kernel(%arg0) {storage = [#kerf.storage<arena [0]>]} : ...
        %1 = kerf.kernel(%0) {storage = [#kerf.storage<arena [64*N]>]} : ...
        %2 = kerf.kernel(%1) {storage = [#kerf.storage<arena [0]>]} : ...
        %3 = kerf.kernel(%2) {storage = [#kerf.storage<result [0]>]} : ...
  }];
  let options = [Option<"reuse", "reuse", "bool", "true",
                        "If false, no two results overlap">,
                 Option<"together", "together", "int64_t", "0",
                        "A kernel's memory is kept from so many later ones, unless they "
                        "depend on it, so that they can run side by side">];
}

#endif
