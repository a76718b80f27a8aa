// RUN: kerf-opt %s --fuse --tie | FileCheck %s

!table = !kerf.tensor<f32[N]>

// CHECK-LABEL: @only_the_input_is_copied
// CHECK-NEXT: %[[FIRST:.*]] = kerf.kernel(%arg0, %arg1, %arg2) :
// CHECK: kerf.kernel(%[[FIRST]], %arg1, %arg2) {ties = array<i64: 0>}
func.func @only_the_input_is_copied(%x: !table, %i: !kerf.tensor<i64[2]>, %u: !kerf.tensor<f32[2]>) -> !table {
  %0 = kerf.scatter sum %x axis 0 at %i with %u : f32[N], i64[2], f32[2] -> f32[N]
  %1 = kerf.scatter sum %0 axis 0 at %i with %u : f32[N], i64[2], f32[2] -> f32[N]
  return %1 : !table
}

// CHECK-LABEL: @a_source_that_is_read_again
// CHECK-NOT: ties
func.func @a_source_that_is_read_again(%x: !table, %i: !kerf.tensor<i64[2]>, %u: !kerf.tensor<f32[2]>)
    -> (!table, !table) {
  %0 = kerf.scatter sum %x axis 0 at %i with %u : f32[N], i64[2], f32[2] -> f32[N]
  %1 = kerf.scatter sum %0 axis 0 at %i with %u : f32[N], i64[2], f32[2] -> f32[N]
  return %0, %1 : !table, !table
}
