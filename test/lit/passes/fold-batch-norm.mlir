// RUN: kerf-opt %s --fold-batch-norm | FileCheck %s

// (x * [1, 2] + [3, 5]) * [3, 5] is x * [3, 10] + [9, 25].
// CHECK-LABEL: @scale_moves_into_the_weights
// CHECK: %[[W:.*]] = kerf.constant dense<{{\[}}[3.000000e+00, 1.000000e+01]]>
// CHECK: kerf.matmul %arg0, %[[W]]
// CHECK: "arith.addf"
// CHECK-NEXT: return
func.func @scale_moves_into_the_weights(%x: !kerf.tensor<f32[N, 1]>) -> !kerf.tensor<f32[N, 2]> {
  %w = kerf.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32> : f32[1, 2]
  %c = kerf.constant dense<[3.0, 5.0]> : tensor<2xf32> : f32[2]
  %s = kerf.view %c [i1] : f32[2] -> f32[N, 2]
  %0 = kerf.matmul %x, %w : f32[N, 1], f32[1, 2] -> f32[N, 2]
  %1 = kerf.map %0, %s : f32[N, 2], f32[N, 2] -> f32[N, 2] "arith.addf"
  %2 = kerf.map %s, %1 : f32[N, 2], f32[N, 2] -> f32[N, 2] "arith.mulf"
  return %2 : !kerf.tensor<f32[N, 2]>
}

// CHECK-LABEL: @scale_by_row_stays
// CHECK: "arith.mulf"
// CHECK-NEXT: return
func.func @scale_by_row_stays(%x: !kerf.tensor<f32[2, 1]>) -> !kerf.tensor<f32[2, 2]> {
  %w = kerf.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32> : f32[1, 2]
  %c = kerf.constant dense<[3.0, 5.0]> : tensor<2xf32> : f32[2]
  %s = kerf.view %c [i0] : f32[2] -> f32[2, 2]
  %0 = kerf.matmul %x, %w : f32[2, 1], f32[1, 2] -> f32[2, 2]
  %1 = kerf.map %0, %s : f32[2, 2], f32[2, 2] -> f32[2, 2] "arith.mulf"
  return %1 : !kerf.tensor<f32[2, 2]>
}
