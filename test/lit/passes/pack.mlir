// RUN: kerf-opt %s --pack | FileCheck %s

// CHECK: kerf.constant dense<{{\[\[}}[1, 2], [4, 5]], {{\[}}[3, 0], [6, 0]]]>
// CHECK: %[[W:.*]] = kerf.view %arg2 [floordiv(i1, 2), i0, mod(i1, 2)] : i32[2, 2, 2] -> i32[2, 3]
// CHECK: kerf.matmul %arg1, %[[W]]
func.func @ragged_panel_is_padded(%x: !kerf.tensor<i32[N, 2]>) -> !kerf.tensor<i32[N, 3]> {
  %w = kerf.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32> : i32[2, 3]
  %0 = kerf.kernel schedule "tiled panel=2" (%x, %w) : i32[N, 2], i32[2, 3] -> i32[N, 3] {
  ^bb0(%a: !kerf.tensor<i32[N, 2]>, %b: !kerf.tensor<i32[2, 3]>):
    %1 = kerf.matmul %a, %b : i32[N, 2], i32[2, 3] -> i32[N, 3]
    kerf.yield %1 : !kerf.tensor<i32[N, 3]>
  }
  return %0 : !kerf.tensor<i32[N, 3]>
}

// CHECK-LABEL: @rows_lie_in_pairs
// CHECK: kerf.constant dense<{{\[\[\[\[}}1, 3], [2, 4]], {{\[\[}}5, 0], [6, 0]]]]>
// CHECK: kerf.view %arg2 [0, floordiv(i0, 2), i1, mod(i0, 2)] : i8[1, 2, 2, 2] -> i8[3, 2]
func.func @rows_lie_in_pairs(%x: !kerf.tensor<i8[N, 3]>) -> !kerf.tensor<i32[N, 2]> {
  %w = kerf.constant dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi8> : i8[3, 2]
  %0 = kerf.kernel schedule "tiled group=2 panel=2" (%x, %w) : i8[N, 3], i8[3, 2] -> i32[N, 2] {
  ^bb0(%a: !kerf.tensor<i8[N, 3]>, %b: !kerf.tensor<i8[3, 2]>):
    %1 = kerf.matmul %a, %b : i8[N, 3], i8[3, 2] -> i32[N, 2]
    kerf.yield %1 : !kerf.tensor<i32[N, 2]>
  }
  return %0 : !kerf.tensor<i32[N, 2]>
}
