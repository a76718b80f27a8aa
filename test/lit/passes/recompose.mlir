// RUN: kerf-opt %s --recompose | FileCheck %s

!rows = !kerf.tensor<f32[T, 4]>

// CHECK-LABEL: @layer_norm
// CHECK-NEXT: kerf.norm centered %arg0 over [1] epsilon 2.5{{0*}}e-01
// CHECK-NEXT: return
func.func @layer_norm(%x: !rows) -> !rows {
  %count = kerf.fill(4.0 : f32) : f32[T, 1]
  %epsilon = kerf.fill(0.25 : f32) : f32[T, 1]
  %0 = kerf.reduce sum %x over [1] : f32[T, 4] -> f32[T, 1]
  %1 = kerf.map %0, %count : f32[T, 1], f32[T, 1] -> f32[T, 1] "arith.divf"
  %2 = kerf.view %1 [i0, 0] : f32[T, 1] -> f32[T, 4]
  %3 = kerf.map %x, %2 : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.subf"
  %4 = kerf.map %3, %3 : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.mulf"
  %5 = kerf.reduce sum %4 over [1] : f32[T, 4] -> f32[T, 1]
  %6 = kerf.map %5, %count : f32[T, 1], f32[T, 1] -> f32[T, 1] "arith.divf"
  %7 = kerf.map %6, %epsilon : f32[T, 1], f32[T, 1] -> f32[T, 1] "arith.addf"
  %8 = kerf.map %7 : f32[T, 1] -> f32[T, 1] "math.sqrt"
  %9 = kerf.view %8 [i0, 0] : f32[T, 1] -> f32[T, 4]
  %10 = kerf.map %3, %9 : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.divf"
  return %10 : !rows
}

// CHECK-LABEL: @unbiased_variance_is_no_norm
// CHECK-NOT: kerf.norm
func.func @unbiased_variance_is_no_norm(%x: !rows) -> !rows {
  %count = kerf.fill(3.0 : f32) : f32[T, 1]
  %0 = kerf.map %x, %x : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.mulf"
  %1 = kerf.reduce sum %0 over [1] : f32[T, 4] -> f32[T, 1]
  %2 = kerf.map %1, %count : f32[T, 1], f32[T, 1] -> f32[T, 1] "arith.divf"
  %3 = kerf.map %2 : f32[T, 1] -> f32[T, 1] "math.sqrt"
  %4 = kerf.view %3 [i0, 0] : f32[T, 1] -> f32[T, 4]
  %5 = kerf.map %x, %4 : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.divf"
  return %5 : !rows
}

// CHECK-LABEL: @gelu
// CHECK-NEXT: kerf.map %arg0 :
// CHECK: math.erf
// CHECK-NOT: kerf.map
func.func @gelu(%x: !rows) -> !rows {
  %root2 = kerf.fill(1.41421354 : f32) : f32[T, 4]
  %one = kerf.fill(1.0 : f32) : f32[T, 4]
  %half = kerf.fill(0.5 : f32) : f32[T, 4]
  %0 = kerf.map %x, %root2 : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.divf"
  %1 = kerf.map %0 : f32[T, 4] -> f32[T, 4] "math.erf"
  %2 = kerf.map %1, %one : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.addf"
  %3 = kerf.map %x, %half : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.mulf"
  %4 = kerf.map %3, %2 : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.mulf"
  return %4 : !rows
}

// CHECK-LABEL: @attention
// CHECK-NEXT: kerf.attention %arg0, %arg0, %arg0 with %arg1
// CHECK: arith.addf
// CHECK-NOT: kerf.matmul
func.func @attention(%x: !rows, %mask: !kerf.tensor<f32[T, T]>) -> !rows {
  %0 = kerf.view %x [i1, i0] : f32[T, 4] -> f32[4, T]
  %1 = kerf.matmul %x, %0 : f32[T, 4], f32[4, T] -> f32[T, T]
  %2 = kerf.map %mask, %1 : f32[T, T], f32[T, T] -> f32[T, T] "arith.addf"
  %3 = kerf.softmax %2 over [1] : f32[T, T] -> f32[T, T]
  %4 = kerf.matmul %3, %x : f32[T, T], f32[T, 4] -> f32[T, 4]
  return %4 : !rows
}

// CHECK-LABEL: @scaled_queries_and_keys
// CHECK-NEXT: kerf.attention %arg0, %arg0, %arg0 :
// CHECK: arith.constant 1.250000e-01
// CHECK-NEXT: arith.mulf
func.func @scaled_queries_and_keys(%x: !rows) -> !rows {
  %half = kerf.fill(0.5 : f32) : f32[T, 4]
  %four = kerf.fill(4.0 : f32) : f32[4, T]
  %t = kerf.view %x [i1, i0] : f32[T, 4] -> f32[4, T]
  %q = kerf.map %x, %half : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.mulf"
  %k = kerf.map %t, %four : f32[4, T], f32[4, T] -> f32[4, T] "arith.divf"
  %0 = kerf.matmul %q, %k : f32[T, 4], f32[4, T] -> f32[T, T]
  %1 = kerf.softmax %0 over [1] : f32[T, T] -> f32[T, T]
  %2 = kerf.matmul %1, %x : f32[T, T], f32[T, 4] -> f32[T, 4]
  return %2 : !rows
}

// Without such a scale, the products might overflow.
// CHECK-LABEL: @a_tiny_scale_stays
// CHECK: %[[Q:.*]] = kerf.map %arg0
// CHECK: kerf.attention %[[Q]], %arg0, %arg0 :
func.func @a_tiny_scale_stays(%x: !rows) -> !rows {
  %tiny = kerf.fill(1.0e-30 : f32) : f32[T, 4]
  %k = kerf.view %x [i1, i0] : f32[T, 4] -> f32[4, T]
  %q = kerf.map %x, %tiny : f32[T, 4], f32[T, 4] -> f32[T, 4] "arith.mulf"
  %0 = kerf.matmul %q, %k : f32[T, 4], f32[4, T] -> f32[T, T]
  %1 = kerf.softmax %0 over [1] : f32[T, T] -> f32[T, T]
  %2 = kerf.matmul %1, %x : f32[T, T], f32[T, 4] -> f32[T, 4]
  return %2 : !rows
}

// CHECK-LABEL: @returned_probabilities_stay
// CHECK-NOT: kerf.attention
func.func @returned_probabilities_stay(%x: !rows, %k: !kerf.tensor<f32[4, T]>)
    -> (!rows, !kerf.tensor<f32[T, T]>) {
  %0 = kerf.matmul %x, %k : f32[T, 4], f32[4, T] -> f32[T, T]
  %1 = kerf.softmax %0 over [1] : f32[T, T] -> f32[T, T]
  %2 = kerf.matmul %1, %x : f32[T, T], f32[T, 4] -> f32[T, 4]
  return %2, %1 : !rows, !kerf.tensor<f32[T, T]>
}
