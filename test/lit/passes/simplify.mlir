// RUN: kerf-opt %s --simplify | FileCheck %s

// CHECK-LABEL: @constants_fold
// CHECK-NEXT: kerf.constant dense<[1.000000e+00, 4.000000e+00]>
// CHECK-NEXT: return
func.func @constants_fold() -> !kerf.tensor<f32[2]> {
  %c = kerf.constant dense<[1.0, 2.0]> : tensor<2xf32> : f32[2]
  %0 = kerf.map %c, %c : f32[2], f32[2] -> f32[2] "arith.mulf"
  return %0 : !kerf.tensor<f32[2]>
}

// CHECK-LABEL: @shape_arithmetic_folds
// CHECK-NEXT: kerf.sizes [N*N, 9]
// CHECK-NEXT: return
func.func @shape_arithmetic_folds() -> !kerf.tensor<i64[2]> {
  %s = kerf.sizes [N, 3] : i64[2]
  %0 = kerf.map %s, %s : i64[2], i64[2] -> i64[2] "arith.muli"
  return %0 : !kerf.tensor<i64[2]>
}

// CHECK-LABEL: @identities_vanish
// CHECK-NEXT: return %arg0
func.func @identities_vanish(%x: !kerf.tensor<f32[N, 3]>) -> !kerf.tensor<f32[N, 3]> {
  %0 = kerf.view %x [i1, i0] : f32[N, 3] -> f32[3, N]
  %one = kerf.fill(1.0 : f32) : f32[3, N]
  %1 = kerf.map %one, %0 : f32[3, N], f32[3, N] -> f32[3, N] "arith.mulf"
  %2 = kerf.view %1 [i1, i0] : f32[3, N] -> f32[N, 3]
  return %2 : !kerf.tensor<f32[N, 3]>
}

// CHECK-LABEL: @reciprocal_stays
// CHECK: "arith.divf"
func.func @reciprocal_stays(%x: !kerf.tensor<f32[N]>) -> !kerf.tensor<f32[N]> {
  %one = kerf.fill(1.0 : f32) : f32[N]
  %0 = kerf.map %one, %x : f32[N], f32[N] -> f32[N] "arith.divf"
  return %0 : !kerf.tensor<f32[N]>
}

// CHECK-LABEL: @broadcast_comes_last
// CHECK: -> f32[1, 3] "math.exp"
// CHECK-NEXT: kerf.view {{.*}} -> f32[N, 3]
func.func @broadcast_comes_last(%x: !kerf.tensor<f32[3]>) -> !kerf.tensor<f32[N, 3]> {
  %0 = kerf.view %x [i1] : f32[3] -> f32[N, 3]
  %1 = kerf.map %0 : f32[N, 3] -> f32[N, 3] "math.exp"
  return %1 : !kerf.tensor<f32[N, 3]>
}

// CHECK-LABEL: @equal_values_are_shared
// CHECK: kerf.map %0, %0
func.func @equal_values_are_shared(%x: !kerf.tensor<f32[N]>) -> !kerf.tensor<f32[N]> {
  %0 = kerf.map %x : f32[N] -> f32[N] "math.exp"
  %1 = kerf.map %x : f32[N] -> f32[N] "math.exp"
  %2 = kerf.map %0, %1 : f32[N], f32[N] -> f32[N] "arith.addf"
  return %2 : !kerf.tensor<f32[N]>
}

// CHECK-LABEL: @requirements
// CHECK-NEXT: kerf.require equal [N, M] "first"
// CHECK-NEXT: kerf.require ordered [N, M] "other"
// CHECK-NEXT: return
func.func @requirements() {
  kerf.require equal [N, M] "first"
  kerf.require ordered [N, M] "other"
  kerf.require equal [N, M] "second"
  return
}
