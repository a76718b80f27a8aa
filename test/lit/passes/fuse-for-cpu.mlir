// RUN: kerf-opt %s --fuse=for-cpu | FileCheck %s
// RUN: kerf-opt %s --fuse | FileCheck %s --check-prefix=GPU

// CHECK: kerf.kernel
// CHECK: "math.exp"
// CHECK: kerf.kernel
// CHECK: kerf.matmul
// CHECK: kerf.kernel
// CHECK: kerf.view
// GPU: kerf.kernel
// GPU-NOT: kerf.kernel
func.func @a_wide_product_stands_alone(%x: !kerf.tensor<f32[64, 8]>, %w: !kerf.tensor<f32[8, 512]>)
    -> !kerf.tensor<f32[512, 64]> {
  %0 = kerf.map %x : f32[64, 8] -> f32[64, 8] "math.exp"
  %1 = kerf.matmul %0, %w : f32[64, 8], f32[8, 512] -> f32[64, 512]
  %2 = kerf.view %1 [i1, i0] : f32[64, 512] -> f32[512, 64]
  return %2 : !kerf.tensor<f32[512, 64]>
}
