// RUN: kerf-opt %s --winograd | FileCheck %s

// CHECK: kerf.matmul {{.*}} : f32[36, 9], f32[9, 512] -> f32[36, 512]
// CHECK: kerf.kernel {{.*}} : f32[N, 8, 8, 16], f32[6, 6, 16, 32] -> f32[N, 8, 8, 32]
// CHECK: kerf.winograd %arg2, %arg3 before [1, 1] after [1, 1]
// CHECK-NEXT: kerf.yield
func.func @filter_is_transformed(%x: !kerf.tensor<f32[N, 8, 8, 16]>,
    %w: !kerf.tensor<f32[3, 3, 16, 1, 32]>) -> !kerf.tensor<f32[N, 8, 8, 32]> {
  %0 = kerf.kernel schedule "winograd winograd=4" (%x, %w)
      : f32[N, 8, 8, 16], f32[3, 3, 16, 1, 32] -> f32[N, 8, 8, 32] {
  ^bb0(%a: !kerf.tensor<f32[N, 8, 8, 16]>, %b: !kerf.tensor<f32[3, 3, 16, 1, 32]>):
    %1 = kerf.conv %a, %b strides [1, 1] dilations [1, 1] before [1, 1] after [1, 1]
        : f32[N, 8, 8, 16], f32[3, 3, 16, 1, 32] -> f32[N, 8, 8, 32]
    kerf.yield %1 : !kerf.tensor<f32[N, 8, 8, 32]>
  }
  return %0 : !kerf.tensor<f32[N, 8, 8, 32]>
}
