// RUN: kerf-opt %s --split-input-file --hold-state --fuse --append-in-place | FileCheck %s

// CHECK-LABEL: @only_the_new_rows_are_written
// CHECK-NEXT: %[[NEW:.*]] = kerf.kernel(%arg0) :
// CHECK-NOT: kerf.concat
// CHECK: kerf.part {{.*}} axis 0 at [T]
// CHECK: kerf.join %arg1, %[[NEW]]
func.func @only_the_new_rows_are_written(
    %x: !kerf.tensor<f32[S, 8]>, %past: !kerf.tensor<f32[T, 8]> {kerf.state = 0})
    -> !kerf.tensor<f32[S + T, 8]> {
  %0 = kerf.map %x : f32[S, 8] -> f32[S, 8] "math.exp"
  %1 = kerf.concat %past, %0 axis 0 : f32[T, 8], f32[S, 8] -> f32[S + T, 8]
  return %1 : !kerf.tensor<f32[S + T, 8]>
}

// -----

// CHECK-LABEL: @an_input_that_is_not_state_is_copied
// CHECK: kerf.concat
// CHECK-NOT: kerf.join
func.func @an_input_that_is_not_state_is_copied(
    %x: !kerf.tensor<f32[S, 8]>, %past: !kerf.tensor<f32[T, 8]>) -> !kerf.tensor<f32[S + T, 8]> {
  %0 = kerf.concat %past, %x axis 0 : f32[T, 8], f32[S, 8] -> f32[S + T, 8]
  return %0 : !kerf.tensor<f32[S + T, 8]>
}
