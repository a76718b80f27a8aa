// RUN: kerf-opt %s --merge-products | FileCheck %s

// CHECK-LABEL: @gate_and_up
// CHECK: %[[BOTH:.*]] = kerf.matmul {{.*}} -> f32[N, 4]
// CHECK-NEXT: kerf.view %[[BOTH]] [i0, i1] : f32[N, 4] -> f32[N, 2]
// CHECK-NEXT: kerf.view %[[BOTH]] [i0, i1 + 2] : f32[N, 4] -> f32[N, 2]
// CHECK-NOT: kerf.matmul
func.func @gate_and_up(%x: !kerf.tensor<f32[N, 1]>) -> !kerf.tensor<f32[N, 2]> {
  %a = kerf.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32> : f32[1, 2]
  %b = kerf.constant dense<[[3.0, 4.0]]> : tensor<1x2xf32> : f32[1, 2]
  %gate = kerf.matmul %x, %a : f32[N, 1], f32[1, 2] -> f32[N, 2]
  %up = kerf.matmul %x, %b : f32[N, 1], f32[1, 2] -> f32[N, 2]
  %y = kerf.map %gate, %up : f32[N, 2], f32[N, 2] -> f32[N, 2] "arith.mulf"
  return %y : !kerf.tensor<f32[N, 2]>
}

// CHECK-LABEL: @results_that_never_meet
// CHECK-COUNT-2: kerf.matmul
func.func @results_that_never_meet(%x: !kerf.tensor<f32[N, 1]>) -> (!kerf.tensor<f32[N, 2]>, !kerf.tensor<f32[N, 2]>) {
  %a = kerf.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32> : f32[1, 2]
  %b = kerf.constant dense<[[3.0, 4.0]]> : tensor<1x2xf32> : f32[1, 2]
  %0 = kerf.matmul %x, %a : f32[N, 1], f32[1, 2] -> f32[N, 2]
  %1 = kerf.matmul %x, %b : f32[N, 1], f32[1, 2] -> f32[N, 2]
  return %0, %1 : !kerf.tensor<f32[N, 2]>, !kerf.tensor<f32[N, 2]>
}
