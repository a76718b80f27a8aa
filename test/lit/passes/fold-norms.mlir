// RUN: kerf-opt %s --fuse --fold-norms | FileCheck %s

!rows = !kerf.tensor<f16[32, 64]>

// CHECK-LABEL: @into_a_product
// CHECK-NOT: kerf.norm
// CHECK: kerf.kernel
// CHECK-NOT: kerf.kernel
// CHECK: kerf.row_statistic centered
// CHECK-NOT: kerf.kernel
func.func @into_a_product(%x: !rows) -> !rows {
  %w = kerf.constant dense<0.5> : tensor<64x64xf16> : f16[64, 64]
  %0 = kerf.norm centered %x over [1] epsilon 1.0e-5 : f16[32, 64] -> f16[32, 64]
  %1 = kerf.matmul %0, %w : f16[32, 64], f16[64, 64] -> f16[32, 64]
  return %1 : !rows
}

// CHECK-LABEL: @not_if_the_weight_is_given
// CHECK: kerf.norm
// CHECK-NOT: kerf.row_statistic
func.func @not_if_the_weight_is_given(%x: !rows, %w: !kerf.tensor<f16[64, 64]>) -> !rows {
  %0 = kerf.norm centered %x over [1] epsilon 1.0e-5 : f16[32, 64] -> f16[32, 64]
  %1 = kerf.matmul %0, %w : f16[32, 64], f16[64, 64] -> f16[32, 64]
  return %1 : !rows
}
