// RUN: kerf-opt %s --channels-last | FileCheck %s

// CHECK-LABEL: @transposes_cancel
// CHECK-NEXT: kerf.pool
// CHECK-NEXT: "math.exp"
// CHECK-NEXT: kerf.concat %0, %1 axis 2
// CHECK-NEXT: kerf.pad %2 before [0, 1, 0]
// CHECK-NEXT: kerf.softmax %3 over [2]
// CHECK-NEXT: return
func.func @transposes_cancel(%x: !kerf.tensor<f32[N, 8, 3]>) -> !kerf.tensor<f32[N, 8, 6]> {
  %0 = kerf.pool max %x taps [2] strides [1] dilations [1] before [0] after [0]
      : f32[N, 8, 3] -> f32[N, 7, 3]
  %1 = kerf.view %0 [i0, i2, i1] : f32[N, 7, 3] -> f32[N, 3, 7]
  %2 = kerf.map %1 : f32[N, 3, 7] -> f32[N, 3, 7] "math.exp"
  %3 = kerf.concat %1, %2 axis 1 : f32[N, 3, 7], f32[N, 3, 7] -> f32[N, 6, 7]
  %4 = kerf.pad %3 before [0, 0, 1] after [0, 0, 0] with(0.0 : f32) : f32[N, 6, 7] -> f32[N, 6, 8]
  %5 = kerf.softmax %4 over [1] : f32[N, 6, 8] -> f32[N, 6, 8]
  %6 = kerf.view %5 [i0, i2, i1] : f32[N, 6, 8] -> f32[N, 8, 6]
  return %6 : !kerf.tensor<f32[N, 8, 6]>
}

// CHECK-LABEL: @flatten_reorders_the_weights
// CHECK-DAG: %[[X:.*]] = kerf.reshape %0 : f32[N, 2, 3] -> f32[N, 6]
// CHECK-DAG: %[[W:.*]] = kerf.constant dense<{{\[}}[0.0{{.*}}], [2.0{{.*}}], [4.0{{.*}}], [1.0
// CHECK: kerf.matmul %[[X]], %[[W]]
func.func @flatten_reorders_the_weights(%x: !kerf.tensor<f32[N, 3, 3]>) -> !kerf.tensor<f32[N, 1]> {
  %0 = kerf.pool max %x taps [2] strides [1] dilations [1] before [0] after [0]
      : f32[N, 3, 3] -> f32[N, 2, 3]
  %1 = kerf.view %0 [i0, i2, i1] : f32[N, 2, 3] -> f32[N, 3, 2]
  %2 = kerf.reshape %1 : f32[N, 3, 2] -> f32[N, 6]
  %w = kerf.constant dense<[[0.0], [1.0], [2.0], [3.0], [4.0], [5.0]]> : tensor<6x1xf32> : f32[6, 1]
  %3 = kerf.matmul %2, %w : f32[N, 6], f32[6, 1] -> f32[N, 1]
  return %3 : !kerf.tensor<f32[N, 1]>
}

// CHECK-LABEL: @other_transposes_stay
// CHECK-NEXT: kerf.view
// CHECK-NEXT: kerf.map
func.func @other_transposes_stay(%x: !kerf.tensor<f32[N, 3]>) -> !kerf.tensor<f32[3, N]> {
  %0 = kerf.view %x [i1, i0] : f32[N, 3] -> f32[3, N]
  %1 = kerf.map %0 : f32[3, N] -> f32[3, N] "math.exp"
  return %1 : !kerf.tensor<f32[3, N]>
}
