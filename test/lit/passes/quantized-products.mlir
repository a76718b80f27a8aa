// RUN: kerf-opt %s --quantized-products | FileCheck %s --implicit-check-not=kerf.dequantize

// CHECK-LABEL: @through_a_transpose
// CHECK: kerf.matmul %arg0, %{{.*}} : ui8[4, 4], i8[4, 4] -> i32[4, 4]
func.func @through_a_transpose(%a: !kerf.tensor<ui8[4, 4]>, %b: !kerf.tensor<i8[4, 4]>, %scales: !kerf.tensor<f32[4]>)
    -> !kerf.tensor<f32[4, 4]> {
  %byRow = kerf.view %scales [i0] : f32[4] -> f32[4, 4]
  %zero = kerf.fill(0 : i8) : i8[4, 4]
  %unsigned = kerf.fill(0 : i8) : ui8[4, 4]
  %x = kerf.dequantize %a, %byRow, %unsigned : ui8[4, 4], f32[4, 4], ui8[4, 4] -> f32[4, 4]
  %w = kerf.dequantize %b, %byRow, %zero : i8[4, 4], f32[4, 4], i8[4, 4] -> f32[4, 4]
  %t = kerf.view %w [i1, i0] : f32[4, 4] -> f32[4, 4]
  %y = kerf.matmul %x, %t : f32[4, 4], f32[4, 4] -> f32[4, 4]
  return %y : !kerf.tensor<f32[4, 4]>
}

// CHECK-LABEL: @scales_vary_along_the_depth
// CHECK: kerf.matmul {{.*}} -> f32[4, 4]
func.func @scales_vary_along_the_depth(%b: !kerf.tensor<i8[4, 4]>, %scales: !kerf.tensor<f32[4]>) -> !kerf.tensor<f32[4, 4]> {
  %byRow = kerf.view %scales [i0] : f32[4] -> f32[4, 4]
  %zero = kerf.fill(0 : i8) : i8[4, 4]
  %w = kerf.dequantize %b, %byRow, %zero : i8[4, 4], f32[4, 4], i8[4, 4] -> f32[4, 4]
  %y = kerf.matmul %w, %w : f32[4, 4], f32[4, 4] -> f32[4, 4]
  return %y : !kerf.tensor<f32[4, 4]>
}

// CHECK-LABEL: @a_max_pool_picks_bytes
// CHECK: kerf.pool max %arg0 {{.*}} -> i8[1, 2, 3]
func.func @a_max_pool_picks_bytes(%q: !kerf.tensor<i8[1, 4, 3]>) -> !kerf.tensor<f32[1, 2, 3]> {
  %scale = kerf.fill(0.5 : f32) : f32[1, 4, 3]
  %zero = kerf.fill(3 : i8) : i8[1, 4, 3]
  %x = kerf.dequantize %q, %scale, %zero : i8[1, 4, 3], f32[1, 4, 3], i8[1, 4, 3] -> f32[1, 4, 3]
  %y = kerf.pool max %x taps [2] strides [2] dilations [1] before [0] after [0]
      : f32[1, 4, 3] -> f32[1, 2, 3]
  return %y : !kerf.tensor<f32[1, 2, 3]>
}
