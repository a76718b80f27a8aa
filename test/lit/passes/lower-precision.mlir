// RUN: kerf-opt %s --lower-precision="mix=int16*2" | FileCheck %s --check-prefix=SHORTS
// RUN: kerf-opt %s --lower-precision="mix='int16-f4 f32'" | FileCheck %s --check-prefix=WINOGRAD
// RUN: kerf-opt %s --lower-precision="mix=int8*2" | FileCheck %s --check-prefix=BYTES
// RUN: kerf-opt %s --lower-precision="mix='bf16 int4-weights'" | FileCheck %s --check-prefix=NARROW
// RUN: not kerf-opt %s --lower-precision="mix=int16-f4*2" 2>&1 | FileCheck %s --check-prefix=UNSUITED
// RUN: not kerf-opt %s --lower-precision="mix=int16*3" 2>&1 | FileCheck %s --check-prefix=UNSUITED

// Shorts are only marked. The last weight is too small to count.
// SHORTS: kerf.conv {{.*}}kerf.shorts, kerf.winograd = 0
// SHORTS: kerf.matmul {{.*}}kerf.shorts{{.*}} -> f32[N, 128]
// SHORTS-NOT: kerf.shorts

// WINOGRAD: kerf.conv {{.*}}kerf.shorts, kerf.winograd = 4
// WINOGRAD-NOT: kerf.format

// With no samples, a conv has a scale for each image, and a matmul for each row.
// BYTES: kerf.reduce max {{.*}} -> f32[N, 1, 1, 1]
// BYTES: kerf.conv {{.*}}kerf.format = "int8"{{.*}} ui8[N, 3, 3, 32], i8[3, 3, 32, 1, 64] -> i32
// BYTES: kerf.reduce max {{.*}} -> f32[N, 1]
// BYTES: kerf.matmul {{.*}}kerf.format = "int8"{{.*}} ui8[N, 64], i8[64, 128] -> i32

// NARROW: kerf.conv {{.*}} bf16[N, 3, 3, 32], bf16[3, 3, 32, 1, 64]
// NARROW: kerf.unpack bits 4 block 32 rounds_lhs

// UNSUITED: does not suit the products
func.func @main(%x: !kerf.tensor<f32[N, 3, 3, 32]>) -> !kerf.tensor<f32[N, 2]> {
  %filter = kerf.constant dense<0.5> : tensor<3x3x32x1x64xf32> : f32[3, 3, 32, 1, 64]
  %large = kerf.constant dense<0.25> : tensor<64x128xf32> : f32[64, 128]
  %small = kerf.constant dense<2.0> : tensor<128x2xf32> : f32[128, 2]
  %0 = kerf.conv %x, %filter strides [1, 1] dilations [1, 1] before [0, 0] after [0, 0]
      : f32[N, 3, 3, 32], f32[3, 3, 32, 1, 64] -> f32[N, 1, 1, 64]
  %1 = kerf.reshape %0 : f32[N, 1, 1, 64] -> f32[N, 64]
  %2 = kerf.matmul %1, %large : f32[N, 64], f32[64, 128] -> f32[N, 128]
  %3 = kerf.matmul %2, %small : f32[N, 128], f32[128, 2] -> f32[N, 2]
  return %3 : !kerf.tensor<f32[N, 2]>
}
