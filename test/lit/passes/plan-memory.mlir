// RUN: kerf-opt %s --fuse=merge=false --plan-memory | FileCheck %s
// RUN: kerf-opt %s --fuse=merge=false --plan-memory=reuse=false | FileCheck %s --check-prefix=APART
// RUN: kerf-opt %s --fuse=merge=false --plan-memory=together=8 | FileCheck %s --check-prefix=TOGETHER

// CHECK: kerf.arena = #kerf<ints[128*N]>
// CHECK: #kerf.storage<arena [0]>
// CHECK: #kerf.storage<arena [64*N]>
// CHECK: #kerf.storage<arena [0]>
// CHECK: #kerf.storage<result [0]>
// APART: kerf.arena = #kerf<ints[192*N]>
func.func @a_chain_takes_turns(%x: !kerf.tensor<f32[N, 16]>) -> !kerf.tensor<f32[N, 16]> {
  %0 = kerf.map %x : f32[N, 16] -> f32[N, 16] "math.exp"
  %1 = kerf.map %0 : f32[N, 16] -> f32[N, 16] "math.exp"
  %2 = kerf.map %1 : f32[N, 16] -> f32[N, 16] "math.exp"
  %3 = kerf.map %2 : f32[N, 16] -> f32[N, 16] "math.exp"
  return %3 : !kerf.tensor<f32[N, 16]>
}

// CHECK-LABEL: @all_of_a_chain_is_alive_together
// CHECK: #kerf.storage<arena [0]>
// CHECK: link <lines = [1, N], granule = 1>{{.*}}#kerf.storage<slot [0]>
// CHECK: link <lines = [1, N], granule = 1, band = 8>{{.*}}#kerf.storage<arena [64*N]>
func.func @all_of_a_chain_is_alive_together(%x: !kerf.tensor<f32[N, 16]>) -> !kerf.tensor<f32[N, 16]> {
  %0 = kerf.map %x : f32[N, 16] -> f32[N, 16] "math.exp"
  %1 = kerf.kernel link <lines = [1, N], granule = 1> (%0) : f32[N, 16] -> f32[N, 16] {
  ^bb0(%a: !kerf.tensor<f32[N, 16]>):
    kerf.yield %a : !kerf.tensor<f32[N, 16]>
  }
  %2 = kerf.kernel link <lines = [1, N], granule = 1, band = 8> (%1) : f32[N, 16] -> f32[N, 16] {
  ^bb0(%a: !kerf.tensor<f32[N, 16]>):
    kerf.yield %a : !kerf.tensor<f32[N, 16]>
  }
  %3 = kerf.map %2 : f32[N, 16] -> f32[N, 16] "math.exp"
  return %3 : !kerf.tensor<f32[N, 16]>
}

// CHECK-LABEL: @branches_share_nothing_on_a_gpu
// CHECK-SAME: kerf.arena = #kerf<ints[64*N]>
// TOGETHER-LABEL: @branches_share_nothing_on_a_gpu
// TOGETHER-SAME: kerf.arena = #kerf<ints[128*N]>
func.func @branches_share_nothing_on_a_gpu(%x: !kerf.tensor<f32[N, 16]>)
    -> (!kerf.tensor<f32[N, 16]>, !kerf.tensor<f32[N, 16]>) {
  %0 = kerf.map %x : f32[N, 16] -> f32[N, 16] "math.exp"
  %1 = kerf.map %0 : f32[N, 16] -> f32[N, 16] "math.exp"
  %2 = kerf.map %x : f32[N, 16] -> f32[N, 16] "math.tanh"
  %3 = kerf.map %2 : f32[N, 16] -> f32[N, 16] "math.tanh"
  return %1, %3 : !kerf.tensor<f32[N, 16]>, !kerf.tensor<f32[N, 16]>
}
