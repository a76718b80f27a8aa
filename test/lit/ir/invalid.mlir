// RUN: kerf-opt %s --split-input-file --verify-diagnostics

func.func @bad() {
  // expected-error @+1 {{result must be float32[2]}}
  %0 = kerf.constant dense<1.0> : tensor<2xf32> : f32[3]
  return
}

// -----

func.func @bad() {
  // expected-error @+1 {{value is i32, but elements are f32}}
  %0 = kerf.fill(1 : i32) : f32[3]
  return
}

// -----

func.func @bad() {
  // expected-error @+1 {{i1 names an axis that the result lacks}}
  %0 = kerf.iota [i1] : i64[3]
  return
}

// -----

func.func @bad() {
  // expected-error @+1 {{has 1 values for 2 elements}}
  %0 = kerf.sizes [N] : i64[2]
  return
}

// -----

func.func @bad() {
  // expected-error @+1 {{elements must be integers}}
  %0 = kerf.sizes [N] : f32[1]
  return
}

// -----

func.func @bad() {
  // expected-error @+1 {{needs two sizes}}
  kerf.require equal [N] "x"
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{cannot reshape 6 elements into [2, 4]}}
  %0 = kerf.reshape %a : f32[6] -> f32[2, 4]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{map has 2 coordinates, but needs 1}}
  %0 = kerf.view %a [i0, i0] : f32[6] -> f32[6]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{map reads position 6 of an axis of extent 6}}
  %0 = kerf.view %a [2*i0] : f32[6] -> f32[4]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>, %b: !kerf.tensor<i64[6]>) {
  // expected-error @+1 {{operands are float32 and int64, but must have one type}}
  %0 = kerf.concat %a, %b axis 0 : f32[6], i64[6] -> f32[12]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[2, 3]>, %b: !kerf.tensor<f32[2, 4]>) {
  // expected-error @+1 {{differ outside axis 0}}
  %0 = kerf.concat %a, %b axis 0 : f32[2, 3], f32[2, 4] -> f32[4, 3]
  return
}

// -----

func.func @bad() {
  // expected-error @+1 {{needs at least one operand}}
  %0 = kerf.concat axis 0 : -> f32[0]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{padding must have 1 axes}}
  %0 = kerf.pad %a before [] after [] with(0.0 : f32) : f32[6] -> f32[6]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>, %b: !kerf.tensor<i32[2]>) {
  // expected-error @+1 {{indices are int32, but must be int64}}
  %0 = kerf.gather %a [] axis 0 at %b : f32[6], i32[2] -> f32[2]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{operand has shape [6], but the result has [N]}}
  %0 = kerf.map %a : f32[6] -> f32[N] "math.exp"
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{body must take one element of each operand}}
  %0 = kerf.map %a : f32[6] -> f32[6] {
  ^bb0(%x: f64):
    kerf.yield %x : f64
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{body must yield f64}}
  %0 = kerf.map %a : f32[6] -> f64[6] {
  ^bb0(%x: f32):
    kerf.yield %x : f32
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{body holds kerf.iota, which is not scalar}}
  %0 = kerf.map %a : f32[6] -> f32[6] {
  ^bb0(%x: f32):
    %i = kerf.iota [i0] : i64[2]
    kerf.yield %x : f32
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[2, 3]>) {
  // expected-error @+1 {{must be ascending and below the rank, 2}}
  %0 = kerf.reduce sum %a over [1, 0] : f32[2, 3] -> f32[1, 1]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<i32[6]>) {
  // expected-error @+1 {{operand is int32, but must be floating-point}}
  %0 = kerf.softmax %a over [0] : i32[6] -> i32[6]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[2, 3]>) {
  // expected-error @+1 {{cannot multiply [2, 3] by [2, 3]}}
  %0 = kerf.matmul %a, %a : f32[2, 3], f32[2, 3] -> f32[2, 3]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[2, 3]>, %b: !kerf.tensor<f32[2, 4]>) {
  // expected-error @+1 {{do not fit together}}
  %0 = kerf.attention %a, %b, %b : f32[2, 3], f32[2, 4], f32[2, 4] -> f32[2, 4] {
  ^bb0(%s: f32):
    kerf.yield %s : f32
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[2, 3]>) {
  // expected-error @+1 {{extra has shape [2, 3], but the scores have [2, 2]}}
  %0 = kerf.attention %a, %a, %a with %a
      : f32[2, 3], f32[2, 3], f32[2, 3], f32[2, 3] -> f32[2, 3] {
  ^bb0(%s: f32):
    kerf.yield %s : f32
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[1, 8, 3]>, %b: !kerf.tensor<f32[K, 3, 1, 4]>) {
  // expected-error @+1 {{filter must have taps and a fixed shape}}
  %0 = kerf.conv %a, %b strides [1] dilations [1] before [0] after [0]
      : f32[1, 8, 3], f32[K, 3, 1, 4] -> f32[1, 8, 4]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[1, 8, 3]>, %b: !kerf.tensor<f32[1, 2, 1, 4]>) {
  // expected-error @+1 {{input has 3 channels, but the filter takes 2}}
  %0 = kerf.conv %a, %b strides [1] dilations [1] before [0] after [0]
      : f32[1, 8, 3], f32[1, 2, 1, 4] -> f32[1, 8, 4]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[1, 8, 8, 3]>, %b: !kerf.tensor<f32[5, 5, 3, 4]>) {
  // expected-error @+1 {{filter must be [6, 6, 3, 4], not [5, 5, 3, 4]}}
  %0 = kerf.winograd %a, %b outputs 4 taps [3, 3] strides [1, 1] before [1, 1] after [1, 1]
      : f32[1, 8, 8, 3], f32[5, 5, 3, 4] -> f32[1, 8, 8, 4]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[1, 8, 8, 3]>, %b: !kerf.tensor<f32[5, 5, 3, 4]>) {
  // expected-error @+1 {{must have a 2-d window, and from 2 to 7 outputs}}
  %0 = kerf.winograd %a, %b outputs 9 taps [3, 3] strides [1, 1] before [1, 1] after [1, 1]
      : f32[1, 8, 8, 3], f32[5, 5, 3, 4] -> f32[1, 8, 8, 4]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[8, 3]>) {
  // expected-error @+1 {{input has rank 2, but a 1-d window needs rank 3}}
  %0 = kerf.pool max %a taps [2] strides [1] dilations [1] before [0] after [0]
      : f32[8, 3] -> f32[7, 3]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[1, 8, 3]>) {
  // expected-error @+1 {{strides, dilations and padding must have 1 axes}}
  %0 = kerf.pool max %a taps [2] strides [1, 1] dilations [1] before [0] after [0]
      : f32[1, 8, 3] -> f32[1, 7, 3]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[1, 8, 3]>) {
  // expected-error @+1 {{must be positive}}
  %0 = kerf.pool max %a taps [0] strides [1] dilations [1] before [0] after [0]
      : f32[1, 8, 3] -> f32[1, 9, 3]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[1, 8, 3]>) {
  // expected-error @+1 {{padding must not be negative}}
  %0 = kerf.pool max %a taps [1] strides [1] dilations [1] before [0] after [-1]
      : f32[1, 8, 3] -> f32[1, 7, 3]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[1, 8, 3]>) {
  // expected-error @+1 {{a window of [12] does not fit an input of [8]}}
  %0 = kerf.pool max %a taps [12] strides [1] dilations [1] before [0] after [0]
      : f32[1, 8, 3] -> f32[1, 1, 3]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{body must take the kernel's inputs}}
  %0 = kerf.kernel (%a) : f32[6] -> i64[6] {
    %i = kerf.iota [i0] : i64[6]
    kerf.yield %i : !kerf.tensor<i64[6]>
  }
  return
}

// -----

func.func @bad() {
  // expected-error @+1 {{body must yield the kernel's results}}
  %0 = kerf.kernel () : -> f32[] {
    %c = arith.constant 1.0 : f32
    kerf.yield %c : f32
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @+1 {{body has more than one anchor}}
  %0 = kerf.kernel (%a) : f32[6] -> f32[6] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    %p = kerf.softmax %x over [0] : f32[6] -> f32[6]
    %q = kerf.softmax %p over [0] : f32[6] -> f32[6]
    kerf.yield %q : !kerf.tensor<f32[6]>
  }
  return
}

// -----

func.func @f(%x: !kerf.tensor<f32[9, 4]>, %i: !kerf.tensor<i64[2, 3]>, %u: !kerf.tensor<f32[2, 3]>) {
  // expected-error @below {{indices int64[2, 3] and updates [2, 3] do not fit [9, 4]}}
  %y = kerf.scatter sum %x axis 0 at %i with %u : f32[9, 4], i64[2, 3], f32[2, 3] -> f32[9, 4]
  return
}

// -----

func.func @f(%x: !kerf.tensor<i1[4]>, %n: !kerf.tensor<i64[]>) {
  // expected-error @below {{a bool for each pair}}
  %y = kerf.suppress %x by %x upto %n : i1[4], i1[4], i64[] -> i1[4]
  return
}

// -----

func.func @f(%x: !kerf.tensor<i1[4]>, %pairs: !kerf.tensor<i1[4, 4]>) {
  // expected-error @below {{one int64 as its limit}}
  %y = kerf.suppress %x by %pairs upto %x : i1[4], i1[4, 4], i1[4] -> i1[4]
  return
}

// -----

func.func @f(%x: !kerf.tensor<i64[]>) {
  // expected-error @below {{may define only late dimensions}}
  %n = kerf.size [N] = %x : i64[]
  return
}

// -----

func.func @f(%x: !kerf.tensor<i64[1]>) {
  // expected-error @below {{must read an int64 scalar}}
  %n = kerf.size ["$0"] = %x : i64[1]
  return
}

// -----

func.func @f() {
  // expected-error @below {{must end its results with a size for each dimension}}
  kerf.branch [N] then @f else @f () defines ["$0"] : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @below {{a late dimension for its step}}
  kerf.loop [N] while [1] do @f carrying 0 () defines [] : () -> ()
  return
}

// -----

func.func @bad(%x: !kerf.tensor<f32[N, 3]>) {
  // expected-error @+1 {{[N, 3] does not stretch to [2, 4]}}
  %0 = kerf.stretch %x : f32[N, 3] -> f32[2, 4]
  return
}

// -----

func.func @bad(%x: !kerf.tensor<f32[3]>) {
  // expected-error @+1 {{a logarithm cannot be maskable}}
  %0 = kerf.softmax log maskable %x over [0] : f32[3] -> f32[3]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<i64[]>) {
  %n = kerf.size ["$0"] = %a : i64[]
  // expected-error @below {{must take the value of late size}}
  %0 = kerf.fill(0.0 : f32) : f32["$0"]
  return
}

// -----

func.func @bad() {
  // expected-error @below {{needs one condition}}
  kerf.branch [N, M] then @bad else @bad () defines [] : () -> ()
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @below {{needs bytes, f32 scales and integer zero points}}
  %0 = kerf.dequantize %a, %a, %a : f32[6], f32[6], f32[6] -> f32[6]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  %0 = kerf.kernel (%a) : f32[6] -> f32[12] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    // expected-error @below {{[6] at [7] is not a window of [12]}}
    %e = kerf.part %x axis 0 at [7] : f32[6] -> f32[12]
    kerf.yield %e : !kerf.tensor<f32[12]>
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  %0 = kerf.kernel (%a) : f32[6] -> f32[12] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    // expected-error @below {{must be yielded, and have no other use}}
    %p = kerf.part %x axis 0 at [0] : f32[6] -> f32[12]
    %e = kerf.map %p : f32[12] -> f32[12] "math.exp"
    kerf.yield %e : !kerf.tensor<f32[12]>
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @below {{result 0 must have one element for each of the loop nest's}}
  %0 = kerf.kernel (%a) : f32[6] -> f32[3] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    %s = kerf.softmax %x over [0] : f32[6] -> f32[6]
    %e = kerf.view %s [i0] : f32[6] -> f32[3]
    kerf.yield %e : !kerf.tensor<f32[3]>
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @below {{operands must be parts that kernels yield}}
  %0 = kerf.join %a : f32[6] -> f32[6]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  %0 = kerf.kernel (%a) : f32[6] -> f32[12] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    %e = kerf.part %x axis 0 at [0] : f32[6] -> f32[12]
    kerf.yield %e : !kerf.tensor<f32[12]>
  }
  %1 = kerf.kernel (%a) : f32[6] -> f32[12] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    %e = kerf.part %x axis 0 at [5] : f32[6] -> f32[12]
    kerf.yield %e : !kerf.tensor<f32[12]>
  }
  // expected-error @below {{parts must lie along one axis, and not overlap}}
  %2 = kerf.join %0, %1 : f32[12], f32[12] -> f32[12]
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @below {{ties must name an input, or -1, for each result}}
  %0 = kerf.kernel (%a) {ties = array<i64: 1>} : f32[6] -> f32[6] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    %e = kerf.map %x : f32[6] -> f32[6] "math.exp"
    kerf.yield %e : !kerf.tensor<f32[6]>
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @below {{a tied input must have the size of its result}}
  %0 = kerf.kernel (%a) {ties = array<i64: 0>} : f32[6] -> f32[1] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    %e = kerf.reduce sum %x over [0] : f32[6] -> f32[1]
    kerf.yield %e : !kerf.tensor<f32[1]>
  }
  return
}

// -----

func.func @bad(%a: !kerf.tensor<f32[6]>) {
  // expected-error @below {{a tied input must not be read again}}
  %0 = kerf.kernel (%a) {ties = array<i64: 0>} : f32[6] -> f32[6] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    %e = kerf.map %x : f32[6] -> f32[6] "math.exp"
    kerf.yield %e : !kerf.tensor<f32[6]>
  }
  %1 = kerf.kernel (%a) : f32[6] -> f32[6] {
  ^bb0(%x: !kerf.tensor<f32[6]>):
    %e = kerf.map %x : f32[6] -> f32[6] "math.exp"
    kerf.yield %e : !kerf.tensor<f32[6]>
  }
  return
}

// -----

func.func @bad(%w: !kerf.tensor<i32[1, 8, 16]>, %s: !kerf.tensor<f32[1, 2, 16]>) {
  // expected-error @below {{gives a matrix of floats, of fixed size}}
  %0 = kerf.unpack bits 4 block 32 %w, %s, %s : i32[1, 8, 16], f32[1, 2, 16], f32[1, 2, 16] -> f32[64, N]
  return
}

// -----

func.func @bad(%w: !kerf.tensor<i32[1, 8, 16]>, %s: !kerf.tensor<f32[1, 2, 16]>) {
  // expected-error @below {{needs 2, 4 or 8 bits}}
  %0 = kerf.unpack bits 3 block 32 %w, %s, %s : i32[1, 8, 16], f32[1, 2, 16], f32[1, 2, 16] -> f32[64, 16]
  return
}

// -----

func.func @bad(%w: !kerf.tensor<i32[1, 8, 16]>, %s: !kerf.tensor<f32[1, 2, 16]>) {
  // expected-error @below {{needs int32[1, 16, 16] words}}
  %0 = kerf.unpack bits 8 block 32 %w, %s, %s : i32[1, 8, 16], f32[1, 2, 16], f32[1, 2, 16] -> f32[64, 16]
  return
}

// -----

func.func @bad(%state: !kerf.tensor<f32[4, 8]>, %starts: !kerf.tensor<i64[3, 1]>) {
  // expected-error @below {{needs an int64 start for each row of elements}}
  kerf.journal %state, %starts, %state : f32[4, 8], i64[3, 1], f32[4, 8]
  return
}

// -----

func.func @bad(%x: !kerf.tensor<f32[2, 8, 4]>, %dy: !kerf.tensor<f32[3, 6, 6]>) {
  // expected-error @below {{must have one batch}}
  %0 = kerf.filter_gradient %x, %dy taps [3] strides [1] dilations [1] before [0] groups 1 parts 1
      : f32[2, 8, 4], f32[3, 6, 6] -> f32[1, 6, 3, 4]
  return
}

// -----

func.func @bad(%x: !kerf.tensor<f32[2, 8, 4]>, %dy: !kerf.tensor<f32[2, 6, 6]>) {
  // expected-error @below {{must be positive 32-bit numbers, not 0}}
  %0 = kerf.filter_gradient %x, %dy taps [0] strides [1] dilations [1] before [0] groups 1 parts 1
      : f32[2, 8, 4], f32[2, 6, 6] -> f32[1, 6, 3, 4]
  return
}

// -----

func.func @bad(%x: !kerf.tensor<f32[2, 8, 4]>, %dy: !kerf.tensor<f32[2, 6, 6]>) {
  // expected-error @below {{6 channels do not make 4 groups}}
  %0 = kerf.filter_gradient %x, %dy taps [3] strides [1] dilations [1] before [0] groups 4 parts 1
      : f32[2, 8, 4], f32[2, 6, 6] -> f32[1, 6, 3, 4]
  return
}

// -----

func.func @bad(%q: !kerf.tensor<f32[3, 8]>, %k: !kerf.tensor<f32[5, 8]>) {
  // expected-error @below {{do not fit together}}
  %0 = kerf.attention_gradient %q, %k, %q, %q bias %q kept %q
      : f32[3, 8], f32[5, 8], f32[3, 8], f32[3, 8], f32[3, 8], f32[3, 8] -> f32[13, 8]
  return
}

// -----

func.func @bad(%q: !kerf.tensor<f32[3, 8]>) {
  // expected-error @below {{bias and kept must have the scores' type and shape}}
  %0 = kerf.attention_gradient %q, %q, %q, %q bias %q kept %q
      : f32[3, 8], f32[3, 8], f32[3, 8], f32[3, 8], f32[3, 8], f32[3, 8] -> f32[9, 8]
  return
}

// -----

func.func @bad(%q: !kerf.tensor<f32[3, 3]>) {
  // expected-error @below {{dropout needs a last extra}}
  %0 = kerf.attention dropout %q, %q, %q : f32[3, 3], f32[3, 3], f32[3, 3] -> f32[3, 3] {
  ^bb0(%score: f32):
    kerf.yield %score : f32
  }
  return
}

// -----

func.func @bad(%x: !kerf.tensor<f32[]>) {
  // expected-error @below {{needs an axis to keep}}
  %0 = kerf.tally %x : f32[] -> f64[1]
  return
}

// -----

func.func @bad(%x: !kerf.tensor<f32[4, 8]>) {
  %0 = kerf.kernel(%x) : f32[4, 8] -> f64[8] {
  ^bb0(%a: !kerf.tensor<f32[4, 8]>):
    // expected-error @below {{must be yielded, and have no other use}}
    %1 = kerf.tally %a : f32[4, 8] -> f64[8]
    %2 = kerf.map %1 : f64[8] -> f64[8] "math.exp"
    kerf.yield %2 : !kerf.tensor<f64[8]>
  }
  return
}
