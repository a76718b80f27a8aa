// MLIR's own passes work on the dialect.
// RUN: kerf-opt %s --canonicalize --cse | FileCheck %s

// CHECK-LABEL: @two_transposes_cancel
// CHECK-NEXT: return %arg0
func.func @two_transposes_cancel(%x: !kerf.tensor<f32[N, 3]>) -> !kerf.tensor<f32[N, 3]> {
  %0 = kerf.view %x [i1, i0] : f32[N, 3] -> f32[3, N]
  %1 = kerf.view %0 [i1, i0] : f32[3, N] -> f32[N, 3]
  return %1 : !kerf.tensor<f32[N, 3]>
}

// CHECK-LABEL: @equal_maps_merge_and_dead_ones_go
// CHECK-NEXT: %[[EXP:.*]] = kerf.map %arg0 {{.*}} "math.exp"
// CHECK-NEXT: return %[[EXP]], %[[EXP]]
func.func @equal_maps_merge_and_dead_ones_go(%x: !kerf.tensor<f32[N]>) -> (!kerf.tensor<f32[N]>, !kerf.tensor<f32[N]>) {
  %0 = kerf.map %x : f32[N] -> f32[N] "math.exp"
  %1 = kerf.map %x : f32[N] -> f32[N] "math.exp"
  %2 = kerf.map %x : f32[N] -> f32[N] "math.log"
  return %0, %1 : !kerf.tensor<f32[N]>, !kerf.tensor<f32[N]>
}

// CHECK-LABEL: @a_requirement_that_may_fail_stays
// CHECK-NEXT: kerf.require ordered [N, 512]
// CHECK-NEXT: return
func.func @a_requirement_that_may_fail_stays() {
  kerf.require ordered [N, 512] "may fail"
  kerf.require ordered [N, N + 1] "holds"
  return
}

// CHECK-LABEL: @a_fill_stays_behind_its_late_size
// CHECK-NEXT: %[[N:.*]] = kerf.size
// CHECK-NEXT: %[[FILL:.*]] = kerf.fill(2.0{{.*}}) given(%[[N]])
// CHECK-NEXT: return %[[FILL]]
func.func @a_fill_stays_behind_its_late_size(%count: !kerf.tensor<i64[]>) -> !kerf.tensor<f32["$0"]> {
  %n = kerf.size ["$0"] = %count : i64[]
  %0 = kerf.fill(1.0 : f32) given(%n) : f32["$0"]
  %1 = kerf.map %0, %0 : f32["$0"], f32["$0"] -> f32["$0"] "arith.addf"
  return %1 : !kerf.tensor<f32["$0"]>
}
