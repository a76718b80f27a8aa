#ifndef KERF_OPS_TD
#define KERF_OPS_TD

include "ir/Dialect.td"
include "ir/Interfaces.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Methods<OpInterface interface, list<string> overridden = []>
    : DeclareOpInterfaceMethods<interface, overridden>;

defvar lateArgument = (ins Variadic<Kerf_Size>:$late);
class WithLate<string syntax> {
  string text = syntax # " (`given` `(` $late^ `)`)? ";
}

/// Prints as `syntax`, then the types of `operands` and the result. It has no
/// effects, but may rely on a `kerf.require` before it, so is not speculatable.
class GraphOp<string mnemonic, string syntax,
              list<string> operands = ["source"], list<Trait> traits = []>
    : Op<Kerf_Dialect, mnemonic, traits # [NoMemoryEffect, Methods<Kerf_GraphOp>]> {
  let results = (outs Kerf_Tensor:$result);
  string header = syntax # " attr-dict `:` custom<Signature>(type($result), " #
      !interleave(!foreach(name, operands, "type($" # name # ")"), ", ") # ")";
  let assemblyFormat = header;
}

/// One whose attributes or result may bring in late sizes.
class SizedOp<string mnemonic, dag inputs, string syntax,
              list<string> operands = ["source"], list<Trait> traits = []>
    : GraphOp<mnemonic, WithLate<syntax>.text, operands, traits # [Kerf_TakesSizesOp]> {
  let arguments = !con(inputs, lateArgument);
}

class FormulaOp<string mnemonic, dag inputs, string syntax>
    : SizedOp<mnemonic, inputs, "", [], [Kerf_IsFormula]> {
  let assemblyFormat = WithLate<syntax>.text # "attr-dict `:` custom<Tensor>(type($result))";
}

class RegionOp<string mnemonic, string syntax, list<string> operands, list<Trait> traits>
    : GraphOp<mnemonic, syntax, operands, traits # [IsolatedFromAbove, SingleBlock]> {
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = header # " $region";
}

defvar permutesAxes = Methods<Kerf_PermutableOp, ["permuteAxes"]>;

//===- Sources ------------------------------------------------------------===//

def ConstantOp : GraphOp<"constant", ""> {
  let summary = "Given elements";
  let description = [{
    Weights are a `dense_resource` that points into the mapped model file.

        %c = kerf.constant dense<[1.0, 2.0]> : tensor<2xf32> : f32[2]
  }];
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "$value attr-dict `:` custom<Tensor>(type($result))";
}

def FillOp : FormulaOp<"fill", (ins TypedAttrInterface:$value), "`(` $value `)`"> {
  let summary = "One value everywhere";
  let description = [{
        %half = kerf.fill(0.5 : f32) : f32[N, 768]
  }];
}

def IotaOp : FormulaOp<"iota", (ins Kerf_SymIntsAttr:$formula), "$formula"> {
  let summary = "Each element is a formula of its own coordinates";
  let description = [{
        %odd = kerf.iota [2*i1 + 1] : i64[N, T]
  }];
  let extraClassDeclaration = [{
    SymInt valueAt(ArrayRef<SymInt> index) {
      return applyMap(getFormula(), index).front();
    }
  }];
}

def SizesOp : FormulaOp<"sizes", (ins Kerf_SymIntsAttr:$values), "$values"> {
  let summary = "A small tensor of symbolic integers";
  let description = [{
    Arithmetic on shapes folds into these, so that a reshape sees its target.

        %shape = kerf.sizes [N, T, 12, 64] : i64[4]
  }];
}

//===- Movement -----------------------------------------------------------===//

def ReshapeOp : SizedOp<"reshape", (ins Kerf_Tensor:$source), "$source", ["source"],
    [Methods<Kerf_MovementOp, ["getResultIndex"]>]> {
  let summary = "The same elements in the same order, under another shape";
  let description = [{
        %rows = kerf.reshape %x : f32[N, T, 768] -> f32[N*T, 768]
  }];
  let hasFolder = 1;
}

def ViewOp : SizedOp<"view", (ins Kerf_Tensor:$source, Kerf_SymIntsAttr:$map),
    "$source $map", ["source"], [Methods<Kerf_MovementOp, ["getResultIndex"]>]> {
  let summary = "Transpose, slice, broadcast and reverse, as one index map";
  let description = [{
    `result[i0, i1, ...] = source[map]`. The map stays within the source.

        %t = kerf.view %x [i1, 2*i0] : f32[3, 8] -> f32[4, 3]
  }];
  let extraClassDeclaration = [{
    /// If this only reorders axes: the source axis of each result axis.
    std::optional<Axes> getPermutation();
    /// Whether the result may have more elements than the source.
    bool isBroadcast();
  }];
  let hasFolder = 1;
}

def StretchOp : SizedOp<"stretch", (ins Kerf_Tensor:$source), "$source", ["source"],
    [Methods<Kerf_MovementOp>, Kerf_PermutableOp]> {
  let summary = "A broadcast that only the model's run-time sizes decide";
  let description = [{
    Where the source's extent is written otherwise than the result's, it turns
    out to be equal, or else to be 1. As it is nearly always equal, passes and
    schedules count a stretch as a free copy.

        %s = kerf.stretch %x : f32[N, 4] -> f32[2, 4]
  }];
  let extraClassDeclaration = [{
    /// How often it repeats its source along each axis.
    Shape getRepeats();
  }];
  let hasFolder = 1;
}

def ConcatOp : GraphOp<"concat", "$parts `axis` $axis", ["parts"], [permutesAxes]> {
  let summary = "Joins tensors along an axis";
  let description = [{
        %c = kerf.concat %a, %b axis 1 : f32[N, 2], f32[N, 3] -> f32[N, 5]
  }];
  let arguments = (ins Variadic<Kerf_Tensor>:$parts, I64Attr:$axis);
  let hasFolder = 1;
}

def PadOp : SizedOp<"pad",
    (ins Kerf_Tensor:$source, Kerf_SymIntsAttr:$before, Kerf_SymIntsAttr:$after,
         TypedAttrInterface:$value),
    "$source `before` $before `after` $after `with` `(` $value `)`", ["source"],
    [permutesAxes]> {
  let summary = "Surrounds a tensor with one value";
  let description = [{
        %p = kerf.pad %x before [1] after [2] with (0.0 : f32) : f32[4] -> f32[7]
  }];
  let hasFolder = 1;
}

def GatherOp : SizedOp<"gather",
    (ins Kerf_Tensor:$source, Kerf_Tensor:$indices, Kerf_SymIntsAttr:$map, I64Attr:$axis,
         UnitAttr:$fromFront),
    "(`from_front` $fromFront^)? $source $map `axis` $axis `at` $indices", ["source", "indices"],
    [Kerf_ChecksIndices, Methods<Kerf_PermutableOp, ["isPermutable", "permuteAxes"]>]> {
  let summary = "A view with one coordinate read from a tensor";
  let description = [{
    `result[i] = source[map(i)]`, with `indices[i]` inserted into the map at
    `axis`. A negative index counts from the end, unless all count `from_front`.
    One that is out of range makes the run fail.

        %e = kerf.gather %table [i1] axis 0 at %ids
            : f32[1000, 64], i64[T, 64] -> f32[T, 64]
  }];
}

//===- Arithmetic ---------------------------------------------------------===//

def MapOp : RegionOp<"map", "$inputs", ["inputs"], [Kerf_PermutableOp]> {
  let summary = "A scalar function of corresponding elements";
  let description = [{
    The body sees integers as signless. One that only applies a plain operation
    to its arguments is printed as that operation's name. Integer division by
    zero gives 0. Conversion to an integer saturates, and takes NaN to 0.

        %sum = kerf.map %a, %b : f32[N], f32[N] -> f32[N] "arith.addf"
  }];
  let arguments = (ins Variadic<Kerf_Tensor>:$inputs);
  let assemblyFormat = header # [{
    custom<ScalarBody>($region, ref(type($inputs)), ref(type($result)))
  }];
  let extraClassDeclaration = [{
    /// The body's one operation, if it takes the arguments in order.
    Operation *getSoleOperation();
  }];
  let hasFolder = 1;
  let hasCanonicalizer = 1;
}

def DequantizeOp : GraphOp<"dequantize", "$values `,` $scale `,` $zero",
                           ["values", "scale", "zero"]> {
  let summary = "The numbers that bytes stand for: (values - zero) * scale";
  let description = [{
    It is computed in `f32`. The `quantized-products` pass moves these behind the
    products that read them, and turns all that remain into maps.

        %x = kerf.dequantize %q, %s, %z : i8[4], f32[4], i8[4] -> f32[4]
  }];
  let arguments = (ins Kerf_Tensor:$values, Kerf_Tensor:$scale, Kerf_Tensor:$zero);
}

def UnpackOp : GraphOp<"unpack", [{
    `bits` $bits `block` $block (`levels` $levels^)? (`rounds_lhs` $roundsLhs^)?
    $words `,` $scales `,` $zeros
  }], ["words", "scales", "zeros"]> {
  let summary = "The matrix that codes of 2, 4 or 8 bits stand for";
  let description = [{
    The operands have the matrix in strips of 16 columns, of which the last may
    overhang. A word has the codes of consecutive rows, from its lowest bits up.
    Each `block` rows of a column share a scale and a zero point, and an element
    is `(code - zero) * scale`. With `levels`, a code first picks one of those.

    If it `rounds_lhs`, a matmul by it may round each block of each row of its
    lhs to 255 even steps. The evaluator does not.

        %w = kerf.unpack bits 4 block 32 %words, %scales, %zeros
            : i32[2, 8, 16], f32[2, 2, 16], ui8[2, 2, 16] -> f32[64, 30]
  }];
  let arguments = (ins Kerf_Tensor:$words, Kerf_Tensor:$scales, Kerf_Tensor:$zeros,
                       I64Attr:$bits, I64Attr:$block,
                       OptionalAttr<DenseF32ArrayAttr>:$levels, UnitAttr:$roundsLhs);
  let extraClassDeclaration = [{
    /// The columns of a strip. Its words for some rows fill a cache line.
    static constexpr int64_t width = 16;
    int64_t getCodesPerWord() { return 32 / int64_t(getBits()); }
  }];
}

//===- Anchors that combine slices ----------------------------------------===//

class NormalizingOp<string mnemonic, string syntax>
    : GraphOp<mnemonic, syntax, ["source"], [
        Methods<Kerf_AnchorOp, ["getSliceAxes", "getOperandsAlong"]>, Kerf_ReducingOp,
        Kerf_Normalizes, permutesAxes]>;

def ReduceOp : GraphOp<"reduce", "$combiner $source `over` $axes", ["source"],
    [Methods<Kerf_AnchorOp, ["getSliceAxes"]>, Kerf_ReducingOp, permutesAxes]> {
  let summary = "Combines the elements along axes, which keep extent 1";
  let description = [{
    `max` and `min` propagate NaN. The order of a sum is unspecified.

        %s = kerf.reduce sum %x over [1] : f32[N, 8] -> f32[N, 1]
  }];
  let arguments = (ins Kerf_Combiner:$combiner, Kerf_Tensor:$source,
                       DenseI64ArrayAttr:$axes);
  let hasFolder = 1;
}

def SoftmaxOp : NormalizingOp<"softmax",
    "(`log` $log^)? (`maskable` $maskable^)? $source `over` $axes"> {
  let summary = "exp(x) / sum(exp(x)), or its logarithm";
  let description = [{
    If `maskable`, which a logarithm is not, a slice that is all -infinity gives
    zeros.

        %p = kerf.softmax %x over [1] : f32[N, 10] -> f32[N, 10]
  }];
  let arguments = (ins Kerf_Tensor:$source, DenseI64ArrayAttr:$axes,
                       UnitAttr:$log, UnitAttr:$maskable);
}

def NormOp : NormalizingOp<"norm",
    "(`centered` $centered^)? $source `over` $axes `epsilon` $epsilon"> {
  let summary = "d / sqrt(mean(d * d) + epsilon)";
  let description = [{
    `d` is `x - mean(x)` if centered (layer, instance and group norm), and `x`
    otherwise (RMS norm). Scale and shift are maps of their own.

        %n = kerf.norm centered %x over [1] epsilon 1.0e-5 : f32[T, 64] -> f32[T, 64]
  }];
  let arguments = (ins Kerf_Tensor:$source, DenseI64ArrayAttr:$axes,
                       F64Attr:$epsilon, UnitAttr:$centered);
}

//===- Contractions -------------------------------------------------------===//

def MatmulOp : GraphOp<"matmul", "$lhs `,` $rhs", ["lhs", "rhs"],
    [Methods<Kerf_AnchorOp, ["getOperandsAlong"]>, Kerf_ContractionOp,
     Methods<Kerf_ProductOp>]> {
  let summary = "[batch..., M, K] times [batch..., K, N]";
  let description = [{
    8-bit integers, of either sign, are summed as `i32`; so they are in a conv.

        %y = kerf.matmul %x, %w : f32[T, 64], f32[64, 10] -> f32[T, 10]
  }];
  let arguments = (ins Kerf_Tensor:$lhs, Kerf_Tensor:$rhs);
}

def AttentionOp : RegionOp<"attention", [{
    (`safe` $safe^)? (`maskable` $maskable^)? (`causal` $causal^)? (`dropout` $dropout^)?
    $query `,` $key `,` $value (`with` $extras^)?
  }], ["query", "key", "value", "extras"],
    [Methods<Kerf_AnchorOp, ["getOperandsAlong"]>,
     Methods<Kerf_ContractionOp, ["getFactors"]>]> {
  let summary = "softmax(body(query * key', extras...)) * value";
  let description = [{
    Query is [batch..., M, D], key [batch..., T, D], value [batch..., T, E] and
    each extra [batch..., M, T]. The body scales and masks one score. If `safe`,
    any row whose softmax would be NaN has zero weights. If `maskable`, just a row
    whose scores are all -infinity has.

    The last batch axis counts heads. Key and value may have fewer than the
    query, and then each serves a group of neighbouring ones.

    If `causal`, the score of each key after the query's own is -infinity. The
    `first` query's own key is the first, or the `last` one's is the last.

    With `dropout`, the last extra multiplies the weights after the softmax.

        %o = kerf.attention %q, %k, %v with %mask
            : f32[T, 8], f32[T, 8], f32[T, 8], f32[T, T] -> f32[T, 8] {
        ^bb0(%score: f32, %bias: f32):
          %masked = arith.addf %score, %bias : f32
          kerf.yield %masked : f32
        }
  }];
  let arguments = (ins Kerf_Tensor:$query, Kerf_Tensor:$key, Kerf_Tensor:$value,
                       Variadic<Kerf_Tensor>:$extras, UnitAttr:$safe,
                       UnitAttr:$maskable, OptionalAttr<Kerf_Causality>:$causal,
                       UnitAttr:$dropout);
  let extraClassDeclaration = [{
    /// The batch coordinates of the keys and the values for those of a query.
    Index getKeyBatch(ArrayRef<SymInt> batch);
    /// If it is causal: how many keys come before the first query's own.
    std::optional<SymInt> getEarlierKeys();
  }];
}

def AttentionGradientOp : GraphOp<"attention_gradient", [{
    (`causal` $causal^)? $query `,` $key `,` $value `,` $gradient `bias` $bias `kept` $kept
  }], ["query", "key", "value", "gradient", "bias", "kept"],
    [Methods<Kerf_AnchorOp>, Methods<Kerf_ContractionOp, ["getFactors"]>]> {
  let summary = "The gradients of an attention's query, key and value";
  let description = [{
    The attention is `(softmax(query * key' + bias) .* kept) * value`, and `gradient` is
    that of its result. Query and gradient are [batch..., M, D], key and value
    [batch..., T, D], and bias and kept [batch..., M, T]. The result has the three
    gradients one after another: [batch..., M + 2 * T, D].

    A row whose scores are all -infinity has zero weights. If `causal`, query `i` sees
    no key after number `i`.

        %g = kerf.attention_gradient %q, %k, %v, %dy bias %mask kept %ones
            : f32[3, 8], f32[5, 8], f32[5, 8], f32[3, 8], f32[3, 5], f32[3, 5] -> f32[13, 8]
  }];
  let arguments = (ins Kerf_Tensor:$query, Kerf_Tensor:$key, Kerf_Tensor:$value,
                       Kerf_Tensor:$gradient, Kerf_Tensor:$bias, Kerf_Tensor:$kept,
                       UnitAttr:$causal);
  let extraClassDeclaration = [{
    SymInt getQueryCount() { return getBias().getType().getShape().end()[-2]; }
    SymInt getKeyCount() { return getBias().getType().getShape().back(); }
  }];
}

//===- Slices that are worked through in order ---------------------------===//

def ScanOp : GraphOp<"scan", "$combiner $source `axis` $axis", ["source"],
    [Methods<Kerf_AnchorOp, ["getSliceAxes"]>, Kerf_Serial]> {
  let summary = "Combines each element with all before it";
  let description = [{
        %totals = kerf.scan sum %x axis 1 : f32[N, 8] -> f32[N, 8]
  }];
  let arguments = (ins Kerf_Combiner:$combiner, Kerf_Tensor:$source, I64Attr:$axis);
}

def SortOp : SizedOp<"sort", (ins Kerf_Tensor:$source, I64Attr:$axis, UnitAttr:$descending),
    "(`descending` $descending^)? $source `axis` $axis", ["source"],
    [Methods<Kerf_AnchorOp, ["getSliceAxes", "getReading"]>, Kerf_Serial,
     Kerf_ReadsBackResult, Kerf_BranchesOnData]> {
  let summary = "The positions of the elements that come first when sorted";
  let description = [{
    The result's extent says how many; it is at most the source's. Equal
    elements keep their order, and NaN is the largest.

        %top = kerf.sort descending %x axis 1 : f32[N, 1000] -> i64[N, 5]
  }];
}

def ScatterOp : GraphOp<"scatter",
    "($combiner^)? $source `axis` $axis `at` $indices `with` $updates",
    ["source", "indices", "updates"],
    [Methods<Kerf_AnchorOp, ["getSliceAxes"]>, Kerf_Serial,
     Kerf_ReadsBackResult, Kerf_UpdatesSource, Kerf_ChecksIndices]> {
  let summary = "The source, with updates at positions along an axis";
  let description = [{
    Updates replace, or are combined, in order. Indices are as for a gather.

        %y = kerf.scatter sum %x axis 0 at %i with %u
            : f32[9, 4], i64[2, 4], f32[2, 4] -> f32[9, 4]
  }];
  let arguments = (ins Kerf_Tensor:$source, Kerf_Tensor:$indices,
                       Kerf_Tensor:$updates, I64Attr:$axis,
                       OptionalAttr<Kerf_Combiner>:$combiner);
}

def SuppressOp : GraphOp<"suppress", "$source `by` $conflicts `upto` $limit",
    ["source", "conflicts", "limit"],
    [Methods<Kerf_AnchorOp, ["getSliceAxes"]>, Kerf_Serial,
     Kerf_ReadsBackResult, Kerf_BranchesOnData]> {
  let summary = "Keeps each candidate that no earlier kept one conflicts with";
  let description = [{
    `conflicts[..., i, j]` matters only for `i < j`. It is meant to be fused. A
    candidate goes too if `limit` others have been kept before it.

        %kept = kerf.suppress %likely by %overlap upto %most
            : i1[N], i1[N, N], i64[] -> i1[N]
  }];
  let arguments = (ins Kerf_Tensor:$source, Kerf_Tensor:$conflicts, Kerf_Tensor:$limit);
}

//===- Sliding windows, all over [batch, spatial..., channels] ------------===//

defvar windowArguments = (ins DenseI64ArrayAttr:$strides,
    DenseI64ArrayAttr:$dilations, Kerf_SymIntsAttr:$before,
    Kerf_SymIntsAttr:$after);
defvar windowSyntax = [{
  `strides` $strides `dilations` $dilations `before` $before `after` $after
}];

defvar windowed = [Methods<Kerf_AnchorOp, ["getReading"]>, Methods<Kerf_WindowedOp>];
defvar convolves = windowed # [Kerf_ContractionOp, Methods<Kerf_ProductOp>];

def ConvOp : SizedOp<"conv",
    !con((ins Kerf_Tensor:$source, Kerf_Tensor:$filter), windowArguments),
    !strconcat("$source `,` $filter", windowSyntax), ["source", "filter"], convolves> {
  let summary = "Grouped N-dimensional cross-correlation, padded with zeros";
  let description = [{
    The filter is [taps..., inputs per group, groups, outputs per group].

        %y = kerf.conv %x, %w strides [2] dilations [1] before [1] after [1]
            : f32[N, 8, 3], f32[3, 3, 1, 16] -> f32[N, 4, 16]
  }];
}

def WinogradOp : SizedOp<"winograd",
    (ins Kerf_Tensor:$source, Kerf_Tensor:$filter, I64Attr:$outputs,
         DenseI64ArrayAttr:$taps, DenseI64ArrayAttr:$strides,
         Kerf_SymIntsAttr:$before, Kerf_SymIntsAttr:$after),
    "$source `,` $filter `outputs` $outputs `taps` $taps `strides` $strides" #
    "`before` $before `after` $after", ["source", "filter"], convolves> {
  let summary = "A dense 2-d conv, given its transformed filter";
  let description = [{
    The filter is `G w G'` of F(m, r), where m is `outputs`, for each piece `w` of
    the original (see ir/Winograd.h): [points, points, pieces * inputs, outputs].
    The result is that of `kerf.conv` with the original, up to rounding.

        %y = kerf.winograd %x, %u outputs 4 taps [3, 3] strides [1, 1]
            before [1, 1] after [1, 1]
            : f32[N, 8, 8, 16], f32[6, 6, 16, 32] -> f32[N, 8, 8, 32]
  }];
}

def FilterGradientOp : GraphOp<"filter_gradient", [{
    $source `,` $gradient `taps` $taps `strides` $strides `dilations` $dilations
    `before` $before `groups` $groups `parts` $parts
  }], ["source", "gradient"], [Methods<Kerf_AnchorOp, ["getReading"]>, Kerf_ContractionOp]> {
  let summary = "The gradient of a conv's filter, given that of its result";
  let description = [{
    Each element is a sum over the pixels of `gradient`: an output's gradient times the
    input that is under a tap, which is zero outside the source. The result is
    [parts, outputs, taps..., inputs per group].

    That sum is deep and its results are few, so it may come in `parts`, which add up to
    it. The first spatial axis is cut into bands of four, and the parts share out the
    bands of all images evenly.

        %dw = kerf.filter_gradient %x, %dy taps [3] strides [2] dilations [1] before [1]
            groups 1 parts 2 : f32[N, 8, 3], f32[N, 4, 16] -> f32[2, 16, 3, 3]
  }];
  let arguments = (ins Kerf_Tensor:$source, Kerf_Tensor:$gradient, DenseI64ArrayAttr:$taps,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                       DenseI64ArrayAttr:$before, I64Attr:$groups, I64Attr:$parts);
  let extraClassDeclaration = [{
    /// A multiple of the height of Winograd's patches.
    static constexpr int64_t bandHeight = 4;
    /// Its padding after is what the gradient's last pixel reaches.
    Window getWindow();
    /// The first line of `part`, among the lines of all images, if `height` lines count
    /// as one. That of the part after the last is their number.
    SymInt getFirstLine(const SymInt &part, int64_t height = 1);
  }];
}

def PoolOp : SizedOp<"pool",
    !con((ins Kerf_Combiner:$combiner, Kerf_Tensor:$source, DenseI64ArrayAttr:$taps),
         windowArguments),
    !strconcat("$combiner $source `taps` $taps", windowSyntax), ["source"], windowed> {
  let summary = "Combines each window, per channel; padding takes no part";
  let description = [{
        %y = kerf.pool max %x taps [2] strides [2] dilations [1]
            before [0] after [0] : f32[N, 8, 3] -> f32[N, 4, 3]
  }];
}

//===- Kernels, and their memory ------------------------------------------===//

defvar memoryArguments = (ins OptionalAttr<Kerf_StorageList>:$storage,
                              OptionalAttr<DenseI64ArrayAttr>:$ties);

def KernelOp : Op<Kerf_Dialect, "kernel", [NoMemoryEffect, IsolatedFromAbove, SingleBlock,
    AttrSizedOperandSegments, Kerf_TakesSizesOp, Kerf_WritesMemoryOp]> {
  let summary = "Operations that run as one loop nest";
  let description = [{
    Only the inputs and the results are in memory. The body has at most one
    anchor, except that a conv may feed a pool, which is then the anchor. What
    feeds the anchor is computed as it is loaded, and what follows it as it is
    stored.

    Each result has one element for each of the anchor's. It follows from the
    anchor, or else it leads to the source of a softmax or a norm. With no anchor,
    each result and the first follow from one value. A result may also be the
    `kerf.tally` of any of these.

    `schedule` names a generator and its choices. `packing` asks the `prepare`
    pass for the anchor's weight in another form. `link` has it take turns with its
    neighbours, as ir/Chain.h describes.

        %y = kerf.kernel (%x) : f32[N] -> f32[N] {
        ^bb0(%a: !kerf.tensor<f32[N]>):
          %e = kerf.map %a : f32[N] -> f32[N] "math.exp"
          kerf.yield %e : !kerf.tensor<f32[N]>
        }
  }];
  let arguments = !con((ins Variadic<Kerf_Tensor>:$inputs, OptionalAttr<StrAttr>:$schedule,
                            OptionalAttr<Kerf_PackingAttr>:$packing,
                            OptionalAttr<Kerf_LinkAttr>:$link),
                       memoryArguments, lateArgument);
  let results = (outs Variadic<Kerf_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat =
      WithLate<"(`schedule` $schedule^)? (`packing` $packing^)? (`link` $link^)?" #
               "`(` $inputs `)`">.text #
      "attr-dict `:` custom<Types>(type($inputs), type($results)) $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    Operation *getAnchor();
    OperandRange getYielded() { return getBody()->back().getOperands(); }
    /// The input that `inside` stands for; null if the body computes it.
    Value getOutside(Value inside);
  }];
}

def YieldOp : Op<Kerf_Dialect, "yield", [Pure, Terminator,
    ParentOneOf<["MapOp", "AttentionOp", "KernelOp"]>]> {
  let summary = "The values of a body";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def PartOp : GraphOp<"part", "$source `axis` $axis `at` $start", ["source"],
    [HasParent<"KernelOp">]> {
  let summary = "A larger tensor, of which only a window is written";
  let description = [{
    Only a kernel's yield may use it. Other elements mean nothing until
    `kerf.join` brings them in; the evaluator makes them zero.

        %p = kerf.part %x axis 1 at [2] : f32[N, 3] -> f32[N, 5]
  }];
  let arguments = (ins Kerf_Tensor:$source, I64Attr:$axis, Kerf_SymIntsAttr:$start);
  let extraClassDeclaration = [{
    /// Where the source's element at `index` is in the result.
    Index getResultIndex(ArrayRef<SymInt> index);
  }];
}

def TallyOp : GraphOp<"tally", "(`squares` $squares^)? $source"> {
  let summary = "For each position on the last axis, the sum of all elements there, in f64";
  let description = [{
    It is no anchor. A kernel adds the elements up as it computes them, so a conv can
    gather the statistics of its own result. In a kernel, only the yield may use it.
    Only a CPU has this.

        %s = kerf.tally squares %x : f32[N, 8, 8, 32] -> f64[32]
  }];
  let arguments = (ins Kerf_Tensor:$source, UnitAttr:$squares);
}

def JoinOp : Op<Kerf_Dialect, "join", [Pure]> {
  let summary = "The tensor whose windows several kernels have written";
  let description = [{
    Each operand is a kernel's `kerf.part`, and no two overlap. They share one
    buffer, so this costs nothing. The result may have another shape of that size.
    The first operand may instead be state, which the others are appended to.

        %whole = kerf.join %left, %right : f32[N, 5], f32[N, 5] -> f32[N, 5]
  }];
  let arguments = (ins Variadic<Kerf_Tensor>:$parts);
  let results = (outs Kerf_Tensor:$result);
  let assemblyFormat = "$parts attr-dict `:` custom<Signature>(type($result), type($parts))";
  let hasVerifier = 1;
}

def JournalOp : Op<Kerf_Dialect, "journal"> {
  let summary = "Notes elements of the state that are about to be overwritten";
  let description = [{
    `before` has a run of elements for each of `starts`, which count through all of
    `state`. If the run fails, the runtime puts them back.

        kerf.journal %cache, %starts, %before : f32[64, 8], i64[T, 1], f32[T, 8]
  }];
  let arguments = (ins Kerf_Tensor:$state, Kerf_Tensor:$starts, Kerf_Tensor:$before);
  let assemblyFormat = [{
    $state `,` $starts `,` $before attr-dict `:` custom<Tensor>(type($state)) `,`
    custom<Tensor>(type($starts)) `,` custom<Tensor>(type($before))
  }];
  let hasVerifier = 1;
}

//===- The model's interface ----------------------------------------------===//

def RequireOp : Op<Kerf_Dialect, "require", [Kerf_TakesSizesOp]> {
  let summary = "A relation between two sizes that the graph relies on";
  let description = [{
    It is checked as soon as both are known. `ordered` means less or equal, and
    `stretches` that the first is equal to the second, or is 1.

        kerf.require ordered [T, 512] "the position table"
  }];
  let arguments = !con((ins Kerf_Relation:$relation, Kerf_SymIntsAttr:$sizes,
                            StrAttr:$purpose), lateArgument);
  let assemblyFormat = WithLate<"$relation $sizes $purpose">.text # "attr-dict";
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = [{
    /// What to tell the user if it does not hold.
    std::string getMessage();
  }];
}

def CutOp : Op<Kerf_Dialect, "cut", [NoMemoryEffect]> {
  let summary = "Marks a value that the `cut` pass is to make an input";
  let description = [{
    The result has the type that the input will have. Where an extent of the
    source is a formula, it has a new dimension. If `channels_last`, the caller
    is to pass the source with its second axis last.

        %x = kerf.cut "features" %y : f32[N, 2*T] -> f32[N, features_1]
  }];
  let arguments = (ins StrAttr:$name, Kerf_Tensor:$source, UnitAttr:$channelsLast);
  let results = (outs Kerf_Tensor:$result);
  let assemblyFormat =
      "$name $source (`channels_last` $channelsLast^)? attr-dict "
      "`:` custom<Signature>(type($result), type($source))";
}

//===- Control flow; see Flow.h -------------------------------------------===//

def SizeOp : Op<Kerf_Dialect, "size", [Kerf_DefinesSizesOp]> {
  let summary = "Sets a late dimension from a scalar";
  let description = [{
    A value outside the dimension's range makes the run fail.

        %n = kerf.size ["$0"] = %count : i64[]
        %zeros = kerf.fill(0.0 : f32) given(%n) : f32["$0"]
  }];
  let arguments = (ins Kerf_SymIntsAttr:$defines, Kerf_Tensor:$source);
  let results = (outs Kerf_Size:$result);
  let assemblyFormat = "$defines `=` $source attr-dict `:` custom<Tensor>(type($source))";
  let hasVerifier = 1;
}

def DrawOp : Op<Kerf_Dialect, "draw", [Kerf_DefinesSizesOp]> {
  let summary = "Sets late dimensions to random bits, anew each time that it is reached";
  let description = [{
    They are the key of a generator that computes each element from its position.
    They follow from a seed, and from how many runs and draws came before. The seed is
    the caller's, or else this `seed`, or else the clock's. See runtime/Random.h.

        %a, %b = kerf.draw ["$0", "$1"]
  }];
  let arguments = (ins Kerf_SymIntsAttr:$defines, OptionalAttr<I64Attr>:$seed);
  let results = (outs Kerf_Size:$first, Kerf_Size:$second);
  let assemblyFormat = "$defines (`seed` $seed^)? attr-dict";
}

class CallingOp<string mnemonic, dag attributes, string syntax>
    : Op<Kerf_Dialect, mnemonic, [AttrSizedOperandSegments, Kerf_TakesSizesOp,
                                  Kerf_DefinesSizesOp, Kerf_WritesMemoryOp]> {
  let arguments = !con((ins Variadic<Kerf_Tensor>:$inputs), attributes,
                       (ins Kerf_SymIntsAttr:$defines), memoryArguments, lateArgument);
  let results = (outs Variadic<AnyTypeOf<[Kerf_Tensor, Kerf_Size]>>:$results);
  let assemblyFormat = WithLate<syntax # " `(` $inputs `)`">.text #
      "`defines` $defines attr-dict `:` functional-type($inputs, $results)";
  let hasVerifier = 1;
}

def BranchOp : CallingOp<"branch",
    (ins Kerf_SymIntsAttr:$condition, FlatSymbolRefAttr:$then, FlatSymbolRefAttr:$otherwise),
    "$condition `then` $then `else` $otherwise"> {
  let summary = "Calls one function if a size is not 0, and else another";
  let description = [{
    The inputs are the first's arguments, and then the second's. Where their
    results' extents differ, the branch defines a late dimension.
  }];
}

def LoopOp : CallingOp<"loop",
    (ins Kerf_SymIntsAttr:$count, Kerf_SymIntsAttr:$proceeds, FlatSymbolRefAttr:$body,
         I64Attr:$carried),
    "$count `while` $proceeds `do` $body `carrying` $carried"> {
  let summary = "Calls a function `count` times, or until `proceeds` is 0 after it";
  let description = [{
    The first `carried` inputs are replaced at each step by the function's first
    results. Its other results are stacked. The loop defines a dimension that
    counts the finished steps, and one for each extent of its state that changes.

    After the `storage` of its results comes a spare buffer for each carried one.
    Steps write their state to the two in turn.
  }];
  let extraClassDeclaration = [{
    const SymInt &getStep() { return getDefines().front(); }
  }];
}

#endif
