// RUN: kerf-opt %s --fuse --merge-stems | FileCheck %s

// CHECK-LABEL: @a_conv_and_its_pool
// CHECK-NEXT: kerf.kernel
// CHECK-NOT: kerf.kernel
// CHECK: kerf.conv
// CHECK: "math.tanh"
// CHECK-NEXT: kerf.pool
// CHECK-NOT: kerf.kernel
func.func @a_conv_and_its_pool(%x: !kerf.tensor<f16[1, 10, 10, 4]>, %w: !kerf.tensor<f16[3, 3, 4, 1, 16]>)
    -> !kerf.tensor<f16[1, 4, 4, 16]> {
  %0 = kerf.conv %x, %w strides [1, 1] dilations [1, 1] before [0, 0] after [0, 0]
      : f16[1, 10, 10, 4], f16[3, 3, 4, 1, 16] -> f16[1, 8, 8, 16]
  %1 = kerf.map %0 : f16[1, 8, 8, 16] -> f16[1, 8, 8, 16] "math.tanh"
  %2 = kerf.pool max %1 taps [2, 2] strides [2, 2] dilations [1, 1] before [0, 0] after [0, 0]
      : f16[1, 8, 8, 16] -> f16[1, 4, 4, 16]
  return %2 : !kerf.tensor<f16[1, 4, 4, 16]>
}

// CHECK-LABEL: @many_channels_are_no_stem
// CHECK-COUNT-2: kerf.kernel
func.func @many_channels_are_no_stem(%x: !kerf.tensor<f16[1, 10, 10, 8]>, %w: !kerf.tensor<f16[3, 3, 8, 1, 16]>)
    -> !kerf.tensor<f16[1, 4, 4, 16]> {
  %0 = kerf.conv %x, %w strides [1, 1] dilations [1, 1] before [0, 0] after [0, 0]
      : f16[1, 10, 10, 8], f16[3, 3, 8, 1, 16] -> f16[1, 8, 8, 16]
  %1 = kerf.pool max %0 taps [2, 2] strides [2, 2] dilations [1, 1] before [0, 0] after [0, 0]
      : f16[1, 8, 8, 16] -> f16[1, 4, 4, 16]
  return %1 : !kerf.tensor<f16[1, 4, 4, 16]>
}
