// RUN: kerf-opt %s --bound-weights | FileCheck %s

// CHECK-LABEL: @pairs_of_at_most_128
// CHECK: kerf.matmul {{.*}}kerf.small_pairs
func.func @pairs_of_at_most_128(%x: !kerf.tensor<ui8[N, 4]>) -> !kerf.tensor<i32[N, 1]> {
  %w = kerf.constant dense<[[127], [1], [-1], [-127]]> : tensor<4x1xi8> : i8[4, 1]
  %0 = kerf.matmul %x, %w : ui8[N, 4], i8[4, 1] -> i32[N, 1]
  return %0 : !kerf.tensor<i32[N, 1]>
}

// CHECK-LABEL: @one_more_could_saturate
// CHECK-NOT: kerf.small_pairs
// CHECK: return
func.func @one_more_could_saturate(%x: !kerf.tensor<ui8[N, 4]>) -> !kerf.tensor<i32[N, 1]> {
  %w = kerf.constant dense<[[0], [0], [-2], [-127]]> : tensor<4x1xi8> : i8[4, 1]
  %0 = kerf.matmul %x, %w : ui8[N, 4], i8[4, 1] -> i32[N, 1]
  return %0 : !kerf.tensor<i32[N, 1]>
}

// CHECK-LABEL: @a_rare_excess_moves_to_extra_rows
// CHECK: kerf.concat
// CHECK: kerf.matmul {{.*}}kerf.small_pairs{{.*}} ui8[N, 32], i8[32, 1]
func.func @a_rare_excess_moves_to_extra_rows(%x: !kerf.tensor<ui8[N, 16]>) -> !kerf.tensor<i32[N, 1]> {
  %w = kerf.constant dense<[[100], [100], [0], [0], [0], [0], [0], [0], [0], [0], [0], [0], [0], [0], [0], [0]]>
      : tensor<16x1xi8> : i8[16, 1]
  %0 = kerf.matmul %x, %w : ui8[N, 16], i8[16, 1] -> i32[N, 1]
  return %0 : !kerf.tensor<i32[N, 1]>
}
