// RUN: kerf-opt %s --unfold-gradients | FileCheck %s
// RUN: kerf-opt %s --unfold-gradients=all=false | FileCheck %s --check-prefix=CPU

// CHECK-LABEL: @a_filter
// CHECK: kerf.pad
// CHECK: kerf.matmul {{.*}} : f32[2, 3, 16], f32[2, 16, 6] -> f32[2, 3, 6]
// CHECK-NOT: kerf.filter_gradient
// CPU: kerf.filter_gradient
func.func @a_filter(%x: !kerf.tensor<f32[2, 8, 4]>, %dy: !kerf.tensor<f32[2, 8, 6]>)
    -> !kerf.tensor<f32[1, 6, 3, 2]> {
  %0 = kerf.filter_gradient %x, %dy taps [3] strides [1] dilations [1] before [1] groups 2 parts 1
      : f32[2, 8, 4], f32[2, 8, 6] -> f32[1, 6, 3, 2]
  return %0 : !kerf.tensor<f32[1, 6, 3, 2]>
}

// CHECK-LABEL: @an_attention
// CHECK-COUNT-5: kerf.matmul
// CHECK: kerf.concat
// CPU: kerf.attention_gradient
func.func @an_attention(%x: !kerf.tensor<f32[3, 8]>, %scores: !kerf.tensor<f32[3, 3]>)
    -> !kerf.tensor<f32[9, 8]> {
  %0 = kerf.attention_gradient %x, %x, %x, %x bias %scores kept %scores
      : f32[3, 8], f32[3, 8], f32[3, 8], f32[3, 8], f32[3, 3], f32[3, 3] -> f32[9, 8]
  return %0 : !kerf.tensor<f32[9, 8]>
}
