// RUN: kerf-opt %s --share-weights | FileCheck %s

// CHECK: kerf.constant dense<1.0{{.*}} : f32[128, 64]
// CHECK-NEXT: %[[SAME:.*]] = kerf.constant dense<1.0{{.*}} : f32[128, 64]
// CHECK-NEXT: kerf.view %[[SAME]] [i1, i0]
// CHECK-NEXT: kerf.constant dense<2.0{{.*}} : f32[64, 128]
func.func @a_transposed_copy() -> (!kerf.tensor<f32[128, 64]>, !kerf.tensor<f32[64, 128]>, !kerf.tensor<f32[64, 128]>) {
  %0 = kerf.constant dense<1.0> : tensor<128x64xf32> : f32[128, 64]
  %1 = kerf.constant dense<1.0> : tensor<64x128xf32> : f32[64, 128]
  %2 = kerf.constant dense<2.0> : tensor<64x128xf32> : f32[64, 128]
  return %0, %1, %2 : !kerf.tensor<f32[128, 64]>, !kerf.tensor<f32[64, 128]>, !kerf.tensor<f32[64, 128]>
}
