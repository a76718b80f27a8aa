// RUN: kerf-opt %s --space-to-depth | FileCheck %s

// CHECK-LABEL: @a_stem
// CHECK: kerf.pad %arg0 before [0, 3, 3, 0] after [0, 3, 3, 0]
// CHECK: kerf.conv {{.*}} strides [1, 1] dilations [1, 1] before [0, 0] after [0, 0]
// CHECK-SAME: f32[1, 35, 35, 12], f32[4, 4, 12, 1, 16] -> f32[1, 32, 32, 16]
func.func @a_stem(%x: !kerf.tensor<f32[1, 64, 64, 3]>, %w: !kerf.tensor<f32[7, 7, 3, 1, 16]>)
    -> !kerf.tensor<f32[1, 32, 32, 16]> {
  %0 = kerf.conv %x, %w strides [2, 2] dilations [1, 1] before [3, 3] after [3, 3]
      : f32[1, 64, 64, 3], f32[7, 7, 3, 1, 16] -> f32[1, 32, 32, 16]
  return %0 : !kerf.tensor<f32[1, 32, 32, 16]>
}

// CHECK-LABEL: @a_small_filter_stays
// CHECK-NEXT: kerf.conv %arg0, %arg1 strides [2, 2]
func.func @a_small_filter_stays(%x: !kerf.tensor<f32[1, 64, 64, 3]>, %w: !kerf.tensor<f32[3, 3, 3, 1, 16]>)
    -> !kerf.tensor<f32[1, 32, 32, 16]> {
  %0 = kerf.conv %x, %w strides [2, 2] dilations [1, 1] before [1, 1] after [1, 1]
      : f32[1, 64, 64, 3], f32[3, 3, 3, 1, 16] -> f32[1, 32, 32, 16]
  return %0 : !kerf.tensor<f32[1, 32, 32, 16]>
}
