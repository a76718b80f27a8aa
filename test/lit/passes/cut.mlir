// RUN: kerf-opt %s --cut --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: func.func @main(%arg0: !kerf.tensor<f32[middle_0]> {kerf.name = "middle"}, %arg1: !kerf.tensor<f32[]> {kerf.name = "y"})
// CHECK-NEXT: kerf.require ordered [middle_0, 99] "after"
// CHECK-NEXT: kerf.map %arg0
// CHECK-NEXT: return
// CHECK-NOT: func.func private
func.func @main(%x: !kerf.tensor<f32[N]>, %y: !kerf.tensor<f32[]>) -> (!kerf.tensor<f32[middle_0]>, !kerf.tensor<f32[]>) {
  kerf.require ordered [N, 9] "before"
  %0 = kerf.branch [N] then @same else @same (%x, %x) defines []
      : (!kerf.tensor<f32[N]>, !kerf.tensor<f32[N]>) -> !kerf.tensor<f32[N]>
  %1 = kerf.concat %0, %0 axis 0 : f32[N], f32[N] -> f32[2*N]
  %2 = kerf.cut "middle" %1 : f32[2*N] -> f32[middle_0]
  %3 = kerf.cut "y" %y : f32[] -> f32[]
  kerf.require ordered [middle_0, 99] "after"
  %4 = kerf.map %2 : f32[middle_0] -> f32[middle_0] "math.exp"
  return %4, %3 : !kerf.tensor<f32[middle_0]>, !kerf.tensor<f32[]>
}
func.func private @same(%x: !kerf.tensor<f32[N]>) -> !kerf.tensor<f32[N]> {
  return %x : !kerf.tensor<f32[N]>
}

// -----

// expected-error @below {{the results need an input that is not marked}}
func.func @main(%x: !kerf.tensor<f32[4]>) -> !kerf.tensor<f32[4]> {
  %0 = kerf.cut "x" %x : f32[4] -> f32[4]
  return %x : !kerf.tensor<f32[4]>
}
