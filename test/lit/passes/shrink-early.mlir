// RUN: kerf-opt %s --shrink-early | FileCheck %s

// CHECK-LABEL: @last_token_climbs_through_a_reshape
// CHECK-NEXT: kerf.view %arg0 [{{.*}}] : {{.*}} -> f32[N, 8]
// CHECK-NEXT: kerf.matmul {{.*}} -> f32[N, 4]
// CHECK: kerf.norm {{.*}} -> f32[N, 1, 4]
func.func @last_token_climbs_through_a_reshape(%x: !kerf.tensor<f32[N*T{1:128:512}, 8]>,
    %w: !kerf.tensor<f32[8, 4]>) -> !kerf.tensor<f32[N, 4]> {
  %0 = kerf.matmul %x, %w : f32[N*T{1:128:512}, 8], f32[8, 4] -> f32[N*T{1:128:512}, 4]
  %1 = kerf.reshape %0 : f32[N*T{1:128:512}, 4] -> f32[N, T{1:128:512}, 4]
  %2 = kerf.norm %1 over [2] epsilon 1.0 : f32[N, T{1:128:512}, 4] -> f32[N, T{1:128:512}, 4]
  %3 = kerf.view %2 [i0, T{1:128:512} - 1, i1] : f32[N, T{1:128:512}, 4] -> f32[N, 4]
  return %3 : !kerf.tensor<f32[N, 4]>
}

// A view here would keep the map out of the product's kernel.
// CHECK-LABEL: @a_reshape_follows_the_smaller_product
// CHECK: kerf.matmul {{.*}} -> f32[8, 4]
// CHECK-NEXT: kerf.reshape {{.*}} -> f32[8, 1, 4]
// CHECK-NEXT: kerf.map
func.func @a_reshape_follows_the_smaller_product(%x: !kerf.tensor<f32[48, 5]>,
    %w: !kerf.tensor<f32[5, 4]>) -> !kerf.tensor<f32[8, 4]> {
  %0 = kerf.matmul %x, %w : f32[48, 5], f32[5, 4] -> f32[48, 4]
  %1 = kerf.reshape %0 : f32[48, 4] -> f32[8, 6, 4]
  %2 = kerf.map %1 : f32[8, 6, 4] -> f32[8, 6, 4] "math.exp"
  %3 = kerf.view %2 [i0, 0, i1] : f32[8, 6, 4] -> f32[8, 4]
  return %3 : !kerf.tensor<f32[8, 4]>
}

// CHECK-LABEL: @a_reduced_axis_stays_whole
// CHECK-NEXT: kerf.softmax %arg0
func.func @a_reduced_axis_stays_whole(%x: !kerf.tensor<f32[4, 9]>) -> !kerf.tensor<f32[4]> {
  %0 = kerf.softmax %x over [1] : f32[4, 9] -> f32[4, 9]
  %1 = kerf.view %0 [i0, 0] : f32[4, 9] -> f32[4]
  return %1 : !kerf.tensor<f32[4]>
}

// CHECK-LABEL: @readers_must_agree
// CHECK-NEXT: kerf.map %arg0
func.func @readers_must_agree(%x: !kerf.tensor<f32[9]>) -> (!kerf.tensor<f32[2]>, !kerf.tensor<f32[2]>) {
  %0 = kerf.map %x : f32[9] -> f32[9] "math.exp"
  %1 = kerf.view %0 [i0] : f32[9] -> f32[2]
  %2 = kerf.view %0 [i0 + 1] : f32[9] -> f32[2]
  return %1, %2 : !kerf.tensor<f32[2]>, !kerf.tensor<f32[2]>
}

// CHECK-LABEL: @only_a_sum_is_pooled_first
// CHECK-NEXT: kerf.pool sum %arg0
// CHECK-NEXT: kerf.conv
// CHECK-NEXT: kerf.conv
// CHECK-NEXT: kerf.pool max
func.func @only_a_sum_is_pooled_first(%x: !kerf.tensor<f32[N, 8, 3]>, %w: !kerf.tensor<f32[1, 3, 1, 3]>)
    -> !kerf.tensor<f32[N, 2, 3]> {
  %0 = kerf.conv %x, %w strides [1] dilations [1] before [0] after [0]
      : f32[N, 8, 3], f32[1, 3, 1, 3] -> f32[N, 8, 3]
  %1 = kerf.pool sum %0 taps [2] strides [2] dilations [1] before [0] after [0] : f32[N, 8, 3] -> f32[N, 4, 3]
  %2 = kerf.conv %1, %w strides [1] dilations [1] before [0] after [0]
      : f32[N, 4, 3], f32[1, 3, 1, 3] -> f32[N, 4, 3]
  %3 = kerf.pool max %2 taps [2] strides [2] dilations [1] before [0] after [0] : f32[N, 4, 3] -> f32[N, 2, 3]
  return %3 : !kerf.tensor<f32[N, 2, 3]>
}
