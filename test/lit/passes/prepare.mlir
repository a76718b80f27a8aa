// RUN: kerf-opt %s --prepare --split-input-file | FileCheck %s

// CHECK-LABEL: @a_ragged_strip_is_padded
// CHECK: kerf.constant dense<{{\[\[}}[1, 2], [4, 5]], {{\[}}[3, 0], [6, 0]]]>
// CHECK: %[[W:.*]] = kerf.view %arg2 [floordiv(i1, 2), i0, mod(i1, 2)] : i32[2, 2, 2] -> i32[2, 3]
// CHECK: kerf.matmul %arg1, %[[W]]
func.func @a_ragged_strip_is_padded(%x: !kerf.tensor<i32[N, 2]>) -> !kerf.tensor<i32[N, 3]> {
  %w = kerf.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32> : i32[2, 3]
  %0 = kerf.kernel packing <width = 2> (%x, %w) : i32[N, 2], i32[2, 3] -> i32[N, 3] {
  ^bb0(%a: !kerf.tensor<i32[N, 2]>, %b: !kerf.tensor<i32[2, 3]>):
    %1 = kerf.matmul %a, %b : i32[N, 2], i32[2, 3] -> i32[N, 3]
    kerf.yield %1 : !kerf.tensor<i32[N, 3]>
  }
  return %0 : !kerf.tensor<i32[N, 3]>
}

// -----

// CHECK-LABEL: @rows_lie_in_pairs
// CHECK: kerf.constant dense<{{\[\[\[\[}}1, 3], [2, 4]], {{\[\[}}5, 0], [6, 0]]]]>
// CHECK: kerf.view %arg2 [0, floordiv(i0, 2), i1, mod(i0, 2)] : i8[1, 2, 2, 2] -> i8[3, 2]
func.func @rows_lie_in_pairs(%x: !kerf.tensor<i8[N, 3]>) -> !kerf.tensor<i32[N, 2]> {
  %w = kerf.constant dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi8> : i8[3, 2]
  %0 = kerf.kernel packing <width = 2, group = 2> (%x, %w) : i8[N, 3], i8[3, 2] -> i32[N, 2] {
  ^bb0(%a: !kerf.tensor<i8[N, 3]>, %b: !kerf.tensor<i8[3, 2]>):
    %1 = kerf.matmul %a, %b : i8[N, 3], i8[3, 2] -> i32[N, 2]
    kerf.yield %1 : !kerf.tensor<i32[N, 2]>
  }
  return %0 : !kerf.tensor<i32[N, 2]>
}

// -----

// CHECK-LABEL: @a_constant_filter_is_transformed_outside_of_kernels
// CHECK-NOT: kerf.kernel
// CHECK: kerf.matmul {{.*}} : f32[2, 36, 9], f32[2, 9, 256] -> f32[2, 36, 256]
// CHECK: kerf.kernel
// CHECK: kerf.winograd %arg1, %{{.*}} outputs 4 taps [3, 3] strides [1, 1] before [1, 1] after [1, 1]
func.func @a_constant_filter_is_transformed_outside_of_kernels(%x: !kerf.tensor<f32[N, 8, 8, 16]>)
    -> !kerf.tensor<f32[N, 8, 8, 32]> {
  %w = kerf.constant dense<1.0> : tensor<3x3x16x1x32xf32> : f32[3, 3, 16, 1, 32]
  %0 = kerf.kernel packing <width = 16, winograd = 4> (%x, %w)
      : f32[N, 8, 8, 16], f32[3, 3, 16, 1, 32] -> f32[N, 8, 8, 32] {
  ^bb0(%a: !kerf.tensor<f32[N, 8, 8, 16]>, %b: !kerf.tensor<f32[3, 3, 16, 1, 32]>):
    %1 = kerf.conv %a, %b strides [1, 1] dilations [1, 1] before [1, 1] after [1, 1]
        : f32[N, 8, 8, 16], f32[3, 3, 16, 1, 32] -> f32[N, 8, 8, 32]
    kerf.yield %1 : !kerf.tensor<f32[N, 8, 8, 32]>
  }
  return %0 : !kerf.tensor<f32[N, 8, 8, 32]>
}

// -----

// CHECK-LABEL: @an_input_is_packed_by_a_kernel
// CHECK: %[[PACKED:.*]] = kerf.kernel(%arg1) {kerf.prepares} : f32[8, 32] -> f32[2, 8, 16]
// CHECK: kerf.kernel packing <width = 16>(%arg0, %[[PACKED]])
func.func @an_input_is_packed_by_a_kernel(%x: !kerf.tensor<f32[N, 8]>, %w: !kerf.tensor<f32[8, 32]>)
    -> !kerf.tensor<f32[N, 32]> {
  %0 = kerf.kernel packing <width = 16> (%x, %w) : f32[N, 8], f32[8, 32] -> f32[N, 32] {
  ^bb0(%a: !kerf.tensor<f32[N, 8]>, %b: !kerf.tensor<f32[8, 32]>):
    %1 = kerf.matmul %a, %b : f32[N, 8], f32[8, 32] -> f32[N, 32]
    kerf.yield %1 : !kerf.tensor<f32[N, 32]>
  }
  return %0 : !kerf.tensor<f32[N, 32]>
}
