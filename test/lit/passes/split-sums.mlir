// RUN: kerf-opt %s --split-sums=threads=4 | FileCheck %s

// CHECK-LABEL: @a_full_reduction
// CHECK: kerf.reduce max {{.*}} over [2] : f32[1, 8, 250000, 1]
// CHECK: kerf.reduce max {{.*}} over [1] : f32[1, 8, 1, 1]
func.func @a_full_reduction(%x: !kerf.tensor<f32[2000, 1000]>) -> !kerf.tensor<f32[1, 1]> {
  %0 = kerf.reduce max %x over [0, 1] : f32[2000, 1000] -> f32[1, 1]
  return %0 : !kerf.tensor<f32[1, 1]>
}

// CHECK-LABEL: @enough_rows
// CHECK-NEXT: kerf.reduce sum %arg0 over [1]
// CHECK-NEXT: return
func.func @enough_rows(%x: !kerf.tensor<f32[4, 1000000]>) -> !kerf.tensor<f32[4, 1]> {
  %0 = kerf.reduce sum %x over [1] : f32[4, 1000000] -> f32[4, 1]
  return %0 : !kerf.tensor<f32[4, 1]>
}

// CHECK-LABEL: @a_deep_product_with_a_remainder
// CHECK: kerf.matmul {{.*}} : f32[8, 4, 12500], f32[8, 12500, 16]
// CHECK: kerf.reduce sum {{.*}} over [0]
// CHECK: kerf.matmul {{.*}} : f32[4, 3], f32[3, 16]
func.func @a_deep_product_with_a_remainder(%x: !kerf.tensor<f32[4, 100003]>,
    %y: !kerf.tensor<f32[100003, 16]>) -> !kerf.tensor<f32[4, 16]> {
  %0 = kerf.matmul %x, %y : f32[4, 100003], f32[100003, 16] -> f32[4, 16]
  return %0 : !kerf.tensor<f32[4, 16]>
}

// CHECK-LABEL: @a_filters_gradient
// CHECK: kerf.filter_gradient {{.*}} parts 8 {{.*}} -> f32[8, 16, 3, 4]
// CHECK-NEXT: kerf.reduce sum {{.*}} over [0]
func.func @a_filters_gradient(%x: !kerf.tensor<f32[64, 500, 4]>, %dy: !kerf.tensor<f32[64, 498, 16]>)
    -> !kerf.tensor<f32[1, 16, 3, 4]> {
  %0 = kerf.filter_gradient %x, %dy taps [3] strides [1] dilations [1] before [0] groups 1 parts 1
      : f32[64, 500, 4], f32[64, 498, 16] -> f32[1, 16, 3, 4]
  return %0 : !kerf.tensor<f32[1, 16, 3, 4]>
}
