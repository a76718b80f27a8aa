// RUN: kerf-opt %s --fuse --concat-in-place | FileCheck %s

// CHECK-LABEL: @kernels_write_their_windows
// CHECK: kerf.part {{.*}} axis 1 at [0] : f32[N, 32] -> f32[N, 64]
// CHECK: kerf.part {{.*}} axis 1 at [32] : f32[N, 32] -> f32[N, 64]
// CHECK: %[[WHOLE:.*]] = kerf.join
// CHECK-NEXT: return %[[WHOLE]]
func.func @kernels_write_their_windows(%x: !kerf.tensor<f32[N, 32]>) -> !kerf.tensor<f32[N, 64]> {
  %0 = kerf.softmax %x over [1] : f32[N, 32] -> f32[N, 32]
  %1 = kerf.softmax log %x over [1] : f32[N, 32] -> f32[N, 32]
  %2 = kerf.concat %0, %1 axis 1 : f32[N, 32], f32[N, 32] -> f32[N, 64]
  return %2 : !kerf.tensor<f32[N, 64]>
}

// CHECK-LABEL: @short_runs_are_copied
// CHECK-NOT: kerf.part
// CHECK: kerf.concat
func.func @short_runs_are_copied(%x: !kerf.tensor<f32[N, 2]>) -> !kerf.tensor<f32[N, 4]> {
  %0 = kerf.softmax %x over [1] : f32[N, 2] -> f32[N, 2]
  %1 = kerf.softmax log %x over [1] : f32[N, 2] -> f32[N, 2]
  %2 = kerf.concat %0, %1 axis 1 : f32[N, 2], f32[N, 2] -> f32[N, 4]
  return %2 : !kerf.tensor<f32[N, 4]>
}
