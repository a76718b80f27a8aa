// RUN: kerf-opt %s --place-padding | FileCheck %s

// CHECK-LABEL: @narrow_conv_gives_it_up
// CHECK-NEXT: kerf.pad %arg0 before [0, 1, 0] after [0, 1, 0]
// CHECK-NEXT: kerf.conv {{.*}} before [0] after [0]
func.func @narrow_conv_gives_it_up(%x: !kerf.tensor<f32[N, 8, 3]>, %w: !kerf.tensor<f32[3, 3, 1, 4]>)
    -> !kerf.tensor<f32[N, 8, 4]> {
  %0 = kerf.conv %x, %w strides [1] dilations [1] before [1] after [1]
      : f32[N, 8, 3], f32[3, 3, 1, 4] -> f32[N, 8, 4]
  return %0 : !kerf.tensor<f32[N, 8, 4]>
}

// CHECK-LABEL: @wide_conv_absorbs_zeros_only
// CHECK-NEXT: kerf.pad {{.*}} with(1.0
// CHECK-NEXT: kerf.conv {{.*}} before [0] after [2]
func.func @wide_conv_absorbs_zeros_only(%x: !kerf.tensor<f32[N, 7, 16]>,
    %w: !kerf.tensor<f32[3, 16, 1, 4]>) -> !kerf.tensor<f32[N, 8, 4]> {
  %0 = kerf.pad %x before [0, 1, 0] after [0, 0, 0] with(1.0 : f32) : f32[N, 7, 16] -> f32[N, 8, 16]
  %1 = kerf.pad %0 before [0, 0, 0] after [0, 2, 0] with(0.0 : f32) : f32[N, 8, 16] -> f32[N, 10, 16]
  %2 = kerf.conv %1, %w strides [1] dilations [1] before [0] after [0]
      : f32[N, 10, 16], f32[3, 16, 1, 4] -> f32[N, 8, 4]
  return %2 : !kerf.tensor<f32[N, 8, 4]>
}
