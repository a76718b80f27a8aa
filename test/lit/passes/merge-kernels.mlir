// RUN: kerf-opt %s --fuse --merge-kernels | FileCheck %s

!rows = !kerf.tensor<f32[N, 64]>

// CHECK-LABEL: @a_sum_and_its_norm
// CHECK-NEXT: %{{.*}}:2 = kerf.kernel
// CHECK: "arith.addf"
// CHECK-NEXT: kerf.norm
// CHECK-NOT: kerf.kernel
func.func @a_sum_and_its_norm(%a: !rows, %b: !rows) -> (!rows, !rows) {
  %sum = kerf.map %a, %b : f32[N, 64], f32[N, 64] -> f32[N, 64] "arith.addf"
  %norm = kerf.norm %sum over [1] epsilon 1.0e-5 : f32[N, 64] -> f32[N, 64]
  return %sum, %norm : !rows, !rows
}

// CHECK-LABEL: @before_and_after_an_activation
// CHECK-NEXT: %{{.*}}:2 = kerf.kernel
// CHECK-NOT: kerf.kernel
func.func @before_and_after_an_activation(%x: !rows, %w: !kerf.tensor<f32[64, 64]>) -> (!rows, !rows) {
  %0 = kerf.matmul %x, %w : f32[N, 64], f32[64, 64] -> f32[N, 64]
  %1 = kerf.map %0 : f32[N, 64] -> f32[N, 64] "math.tanh"
  return %0, %1 : !rows, !rows
}

// CHECK-LABEL: @a_map_of_the_sum_stays_apart
// CHECK-COUNT-2: kerf.kernel
func.func @a_map_of_the_sum_stays_apart(%a: !rows, %b: !rows) -> (!rows, !rows) {
  %sum = kerf.map %a, %b : f32[N, 64], f32[N, 64] -> f32[N, 64] "arith.addf"
  %norm = kerf.norm %sum over [1] epsilon 1.0e-5 : f32[N, 64] -> f32[N, 64]
  %other = kerf.map %sum : f32[N, 64] -> f32[N, 64] "math.tanh"
  return %other, %norm : !rows, !rows
}

// CHECK-LABEL: @a_product_gathers_its_statistics
// CHECK-NEXT: %{{.*}}:3 = kerf.kernel
// CHECK: kerf.matmul
// CHECK-COUNT-2: kerf.tally
// CHECK-NOT: kerf.kernel
func.func @a_product_gathers_its_statistics(%x: !rows, %w: !kerf.tensor<f32[64, 64]>)
    -> (!rows, !kerf.tensor<f64[64]>, !kerf.tensor<f64[64]>) {
  %0 = kerf.matmul %x, %w : f32[N, 64], f32[64, 64] -> f32[N, 64]
  %1 = kerf.tally %0 : f32[N, 64] -> f64[64]
  %2 = kerf.tally squares %0 : f32[N, 64] -> f64[64]
  return %0, %1, %2 : !rows, !kerf.tensor<f64[64]>, !kerf.tensor<f64[64]>
}
