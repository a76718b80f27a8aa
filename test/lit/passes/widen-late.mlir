// RUN: kerf-opt %s --widen-late | FileCheck %s

// CHECK: %[[MOVED:.*]] = kerf.view %{{.*}} [i1, i0] : f16[64, 128] -> f16[128, 64]
// CHECK-NEXT: kerf.map %[[MOVED]] : f16[128, 64] -> f32[128, 64]
func.func @the_transpose_comes_first() -> !kerf.tensor<f32[128, 64]> {
  %w = kerf.constant dense<1.0> : tensor<64x128xf16> : f16[64, 128]
  %0 = kerf.map %w : f16[64, 128] -> f32[64, 128] {
  ^bb0(%x: f32):
    kerf.yield %x : f32
  }
  %1 = kerf.view %0 [i1, i0] : f32[64, 128] -> f32[128, 64]
  return %1 : !kerf.tensor<f32[128, 64]>
}
