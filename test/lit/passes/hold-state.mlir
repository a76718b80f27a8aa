// RUN: kerf-opt %s --split-input-file --hold-state | FileCheck %s
// RUN: kerf-opt %s --split-input-file --hold-state --fuse --append-in-place --tie | FileCheck %s --check-prefix PLACED

// CHECK-LABEL: @the_axis_that_grows_comes_first
// CHECK-SAME: !kerf.tensor<f32[T, 2, 8]> {kerf.held_axis = 1
// CHECK: kerf.concat %arg1, {{.*}} axis 0 {kerf.in_place} : {{.*}} -> f32[S + T, 2, 8]
// PLACED-LABEL: @the_axis_that_grows_comes_first
// PLACED-NEXT: %[[NEW:.*]] = kerf.kernel(%arg0) :
// PLACED: kerf.part {{.*}} axis 0 at [T]
// PLACED: kerf.join %arg1, %[[NEW]]
func.func @the_axis_that_grows_comes_first(
    %x: !kerf.tensor<f32[2, S, 8]>, %past: !kerf.tensor<f32[2, T, 8]> {kerf.state = 0})
    -> !kerf.tensor<f32[2, S + T, 8]> {
  %0 = kerf.map %x : f32[2, S, 8] -> f32[2, S, 8] "math.exp"
  %1 = kerf.concat %past, %0 axis 1 : f32[2, T, 8], f32[2, S, 8] -> f32[2, S + T, 8]
  return %1 : !kerf.tensor<f32[2, S + T, 8]>
}

// -----

// CHECK-LABEL: @a_scatter_has_a_journal
// CHECK: kerf.journal %arg2, {{.*}} : f32[64, 8], i64[1, 1], f32[1, 8]
// CHECK: kerf.scatter %arg2 {{.*}} {kerf.in_place}
// PLACED-LABEL: @a_scatter_has_a_journal
// PLACED: kerf.journal %arg2
// PLACED-NEXT: kerf.kernel(%arg1, %arg2, %arg0) {ties = array<i64: 1>}
func.func @a_scatter_has_a_journal(%x: !kerf.tensor<f32[1, 8]>, %at: !kerf.tensor<i64[1, 1]>,
    %past: !kerf.tensor<f32[64, 8]> {kerf.state = 0}) -> !kerf.tensor<f32[64, 8]> {
  %i = kerf.view %at [0, 0] : i64[1, 1] -> i64[1, 8]
  %0 = kerf.scatter %past axis 0 at %i with %x : f32[64, 8], i64[1, 8], f32[1, 8] -> f32[64, 8]
  return %0 : !kerf.tensor<f32[64, 8]>
}

// -----

// CHECK-LABEL: @a_part_that_grows_at_its_front_is_replaced
// CHECK-SAME: kerf.replaced
// CHECK-NOT: kerf.in_place
func.func @a_part_that_grows_at_its_front_is_replaced(
    %x: !kerf.tensor<f32[S]>, %past: !kerf.tensor<f32[T]> {kerf.state = 0}) -> !kerf.tensor<f32[S + T]> {
  %0 = kerf.concat %x, %past axis 0 : f32[S], f32[T] -> f32[S + T]
  return %0 : !kerf.tensor<f32[S + T]>
}
