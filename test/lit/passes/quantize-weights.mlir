// RUN: kerf-opt %s --quantize-weights="bits=4 rounds-lhs" | FileCheck %s

// CHECK-LABEL: @a_tied_table_reads_the_same_codes
// CHECK: %[[MATRIX:.*]] = kerf.unpack bits 4 block 32 rounds_lhs {{.*}} : i32[6, 8, 16], bf16[6, 2, 16], ui8[6, 2, 16] -> f32[64, 96]
// CHECK-NEXT: %[[TABLE:.*]] = kerf.view %[[MATRIX]] [i1, i0]
// CHECK: kerf.matmul %arg0, %[[MATRIX]]
// CHECK: kerf.gather %[[TABLE]]
func.func @a_tied_table_reads_the_same_codes(%x: !kerf.tensor<f32[N, 64]>, %i: !kerf.tensor<i64[N]>)
    -> (!kerf.tensor<f32[N, 96]>, !kerf.tensor<f32[N, 64]>) {
  %w = kerf.constant dense_resource<w> : tensor<96x64xf32> : f32[96, 64]
  %t = kerf.view %w [i1, i0] : f32[96, 64] -> f32[64, 96]
  %y = kerf.matmul %x, %t : f32[N, 64], f32[64, 96] -> f32[N, 96]
  %j = kerf.view %i [i0] : i64[N] -> i64[N, 64]
  %e = kerf.gather %w [i1] axis 0 at %j : f32[96, 64], i64[N, 64] -> f32[N, 64]
  return %y, %e : !kerf.tensor<f32[N, 96]>, !kerf.tensor<f32[N, 64]>
}

// CHECK-LABEL: @small_weights_and_inputs_stay
// CHECK-NOT: kerf.unpack
func.func @small_weights_and_inputs_stay(%x: !kerf.tensor<f32[N, 64]>, %v: !kerf.tensor<f32[64, 96]>)
    -> (!kerf.tensor<f32[N, 8]>, !kerf.tensor<f32[N, 96]>) {
  %w = kerf.constant dense_resource<small> : tensor<64x8xf32> : f32[64, 8]
  %y = kerf.matmul %x, %w : f32[N, 64], f32[64, 8] -> f32[N, 8]
  %z = kerf.matmul %x, %v : f32[N, 64], f32[64, 96] -> f32[N, 96]
  return %y, %z : !kerf.tensor<f32[N, 8]>, !kerf.tensor<f32[N, 96]>
}
