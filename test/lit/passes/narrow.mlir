// RUN: kerf-opt %s --fuse --narrow=type=bfloat16 | FileCheck %s

// The factors and the activation are narrow. The input, the bias and the result are not.
// CHECK-LABEL: @layers
// CHECK: %[[W:.*]] = kerf.constant {{.*}} : bf16[2, 2]
// CHECK: %[[H:.*]] = kerf.kernel(%arg0, %[[W]], %{{.*}}) : f32[4, 2], bf16[2, 2], f32[4, 2] -> bf16[4, 2]
// CHECK: kerf.matmul {{.*}} : bf16[4, 2], bf16[2, 2] -> bf16[4, 2]
// CHECK: kerf.kernel(%[[H]], %[[W]]) : bf16[4, 2], bf16[2, 2] -> f32[4, 2]
func.func @layers(%x: !kerf.tensor<f32[4, 2]>, %bias: !kerf.tensor<f32[4, 2]>) -> !kerf.tensor<f32[4, 2]> {
  %w = kerf.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32> : f32[2, 2]
  %p = kerf.matmul %x, %w : f32[4, 2], f32[2, 2] -> f32[4, 2]
  %h = kerf.map %p, %bias : f32[4, 2], f32[4, 2] -> f32[4, 2] "arith.addf"
  %y = kerf.matmul %h, %w : f32[4, 2], f32[2, 2] -> f32[4, 2]
  return %y : !kerf.tensor<f32[4, 2]>
}

// A transformer's first norm is added back, as well as multiplied.
// CHECK-LABEL: @first_norm
// CHECK: kerf.kernel(%arg0) : f32[4, 2] -> bf16[4, 2]
// CHECK: kerf.norm
func.func @first_norm(%x: !kerf.tensor<f32[4, 2]>) -> !kerf.tensor<f32[4, 2]> {
  %w = kerf.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32> : f32[2, 2]
  %n = kerf.norm centered %x over [1] epsilon 1.0e-5 : f32[4, 2] -> f32[4, 2]
  %p = kerf.matmul %n, %w : f32[4, 2], f32[2, 2] -> f32[4, 2]
  %y = kerf.map %p, %n : f32[4, 2], f32[4, 2] -> f32[4, 2] "arith.addf"
  return %y : !kerf.tensor<f32[4, 2]>
}

// What no contraction touches stays as it is.
// CHECK-LABEL: @mask
// CHECK-NOT: bf16
func.func @mask(%x: !kerf.tensor<f32[4, 2]>) -> !kerf.tensor<f32[4, 2]> {
  %a = kerf.softmax %x over [0] : f32[4, 2] -> f32[4, 2]
  %b = kerf.softmax %a over [1] : f32[4, 2] -> f32[4, 2]
  return %b : !kerf.tensor<f32[4, 2]>
}
