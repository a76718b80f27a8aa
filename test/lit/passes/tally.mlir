// RUN: kerf-opt %s --tally=threads=2 | FileCheck %s

!image = !kerf.tensor<f32[8, 10, 16]>

// CHECK-LABEL: @a_sum_of_squares
// CHECK-NEXT: kerf.tally squares %arg0 : f32[8, 10, 16] -> f64[16]
// CHECK-NOT: kerf.reduce
func.func @a_sum_of_squares(%x: !image) -> !kerf.tensor<f32[1, 1, 16]> {
  %0 = kerf.map %x, %x : f32[8, 10, 16], f32[8, 10, 16] -> f32[8, 10, 16] "arith.mulf"
  %1 = kerf.reduce sum %0 over [0, 1] : f32[8, 10, 16] -> f32[1, 1, 16]
  return %1 : !kerf.tensor<f32[1, 1, 16]>
}

// CHECK-LABEL: @other_axes_a_maximum_or_few_rows
// CHECK-NOT: kerf.tally
func.func @other_axes_a_maximum_or_few_rows(%x: !image, %few: !kerf.tensor<f32[63, 16]>)
    -> (!kerf.tensor<f32[8, 1, 16]>, !kerf.tensor<f32[1, 1, 16]>, !kerf.tensor<f32[1, 16]>) {
  %0 = kerf.reduce sum %x over [1] : f32[8, 10, 16] -> f32[8, 1, 16]
  %1 = kerf.reduce max %x over [0, 1] : f32[8, 10, 16] -> f32[1, 1, 16]
  %2 = kerf.reduce sum %few over [0] : f32[63, 16] -> f32[1, 16]
  return %0, %1, %2 : !kerf.tensor<f32[8, 1, 16]>, !kerf.tensor<f32[1, 1, 16]>, !kerf.tensor<f32[1, 16]>
}
