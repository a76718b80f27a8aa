// What is printed parses back to the same, in both the custom and the generic form.
// RUN: kerf-opt %s | kerf-opt | FileCheck %s
// RUN: kerf-opt %s --mlir-print-op-generic | kerf-opt | FileCheck %s

// CHECK-LABEL: @integers
func.func @integers() {
  // CHECK: kerf.sizes [N*T{128} - 1, "a b"{0:2:9}, floordiv(N + 1, 2), min(N, 7), "i0"]
  %0 = kerf.sizes [T{128}*N - 1, "a b"{0:2:9}, floordiv(1 + N, 2), min(7, N), "i0"] : i64[5]
  // CHECK: kerf.sizes [64, N, 0]
  %1 = kerf.sizes [floordiv(B*N*768, B*N*12), 4*floordiv(N, 4) + mod(N, 4), mod(6*N, 3)] : i64[3]
  return
}

// CHECK-LABEL: @operations
func.func @operations(%x: !kerf.tensor<f32[N, 8, 3]>, %w: !kerf.tensor<f32[3, 3, 1, 4]>,
                      %i: !kerf.tensor<i64[5]>) {
  // CHECK: kerf.conv %arg0, %arg1 strides [2] dilations [1] before [1] after [1]
  %0 = kerf.conv %x, %w strides [2] dilations [1] before [1] after [1]
      : f32[N, 8, 3], f32[3, 3, 1, 4] -> f32[N, 4, 4]
  // CHECK: kerf.pool max %0 taps [2] strides [2]
  %1 = kerf.pool max %0 taps [2] strides [2] dilations [1] before [0] after [0]
      : f32[N, 4, 4] -> f32[N, 2, 4]
  // CHECK: kerf.map %1, %1 : f32[N, 2, 4], f32[N, 2, 4] -> f32[N, 2, 4] "arith.addf"
  %2 = kerf.map %1, %1 : f32[N, 2, 4], f32[N, 2, 4] -> f32[N, 2, 4] "arith.addf"
  // CHECK: kerf.gather %2 [0, -i0 + 1] axis 2
  %j = kerf.iota [2*i0] : i64[2]
  %3 = kerf.gather %2 [0, 1 - i0] axis 2 at %j : f32[N, 2, 4], i64[2] -> f32[2]
  // CHECK: kerf.gather from_front %2 [0, 0] axis 2
  %front = kerf.gather from_front %2 [0, 0] axis 2 at %j : f32[N, 2, 4], i64[2] -> f32[2]
  // CHECK: kerf.norm centered %2 over [1, 2] epsilon
  %4 = kerf.norm centered %2 over [1, 2] epsilon 1.0e-5 : f32[N, 2, 4] -> f32[N, 2, 4]
  // CHECK: kerf.attention safe %[[X:[0-9]+]], %[[X]], %[[X]] : {{.*}} -> f32[N, 2, 4]
  %5 = kerf.attention safe %4, %4, %4 : f32[N, 2, 4], f32[N, 2, 4], f32[N, 2, 4] -> f32[N, 2, 4] {
  ^bb0(%score: f32):
    kerf.yield %score : f32
  }
  // CHECK: kerf.require ordered [N, 512] "the table"
  kerf.require ordered [N, 512] "the table"
  // CHECK: kerf.require stretches [N, broadcast(N, M)] "broadcasting"
  kerf.require stretches [N, broadcast(N, M)] "broadcasting"
  // CHECK: kerf.stretch %arg0 : f32[N, 8, 3] -> f32[broadcast(N, M), 8, 3]
  %6 = kerf.stretch %x : f32[N, 8, 3] -> f32[broadcast(N, M), 8, 3]
  // CHECK: kerf.softmax maskable %arg0 over [2]
  %7 = kerf.softmax maskable %x over [2] : f32[N, 8, 3] -> f32[N, 8, 3]
  return
}

// CHECK-LABEL: @packed_and_random
func.func @packed_and_random(%w: !kerf.tensor<i32[1, 4, 16]>, %s: !kerf.tensor<f32[1, 2, 16]>) {
  // CHECK: kerf.unpack bits 2 block 32 levels [0.0{{.*}}] rounds_lhs %arg0, %arg1, %arg1
  %0 = kerf.unpack bits 2 block 32 levels [0.0, 1.0, 2.0, 4.0] rounds_lhs %w, %s, %s
      : i32[1, 4, 16], f32[1, 2, 16], f32[1, 2, 16] -> f32[64, 10]
  // CHECK: kerf.draw ["$0", "$1"] seed 7
  %a, %b = kerf.draw ["$0", "$1"] seed 7
  return
}

// CHECK-LABEL: @gradients
func.func @gradients(%x: !kerf.tensor<f32[N, 4, 4]>) {
  // CHECK: kerf.filter_gradient %arg0, %arg0 taps [3] strides [1] dilations [2] before [2] groups 2 parts 5
  %0 = kerf.filter_gradient %x, %x taps [3] strides [1] dilations [2] before [2] groups 2 parts 5
      : f32[N, 4, 4], f32[N, 4, 4] -> f32[5, 4, 3, 2]
  // CHECK: kerf.attention_gradient causal %arg0, %arg0, %arg0, %arg0 bias %arg0 kept %arg0
  %1 = kerf.attention_gradient causal %x, %x, %x, %x bias %x kept %x
      : f32[N, 4, 4], f32[N, 4, 4], f32[N, 4, 4], f32[N, 4, 4], f32[N, 4, 4], f32[N, 4, 4] -> f32[N, 12, 4]
  // CHECK: kerf.tally squares %arg0 : f32[N, 4, 4] -> f64[4]
  %2 = kerf.tally squares %x : f32[N, 4, 4] -> f64[4]
  return
}
