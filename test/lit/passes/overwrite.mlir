// RUN: kerf-opt %s --fuse --overwrite | FileCheck %s

!square = !kerf.tensor<f32[8, 8]>

// CHECK-LABEL: @in_place
// CHECK: kerf.kernel
// CHECK-NOT: kerf.kernel
func.func @in_place(%w: !square, %g: !square) -> (!square {kerf.overwrites = 0}) {
  %0 = kerf.map %w, %g : f32[8, 8], f32[8, 8] -> f32[8, 8] "arith.subf"
  return %0 : !square
}

// CHECK-LABEL: @a_product_reads_other_elements
// CHECK: %[[NEW:.*]] = kerf.kernel
// CHECK: %[[COPY:.*]] = kerf.kernel(%[[NEW]])
// CHECK: return %[[COPY]]
func.func @a_product_reads_other_elements(%w: !square) -> (!square {kerf.overwrites = 0}) {
  %0 = kerf.matmul %w, %w : f32[8, 8], f32[8, 8] -> f32[8, 8]
  return %0 : !square
}

// CHECK-LABEL: @a_later_kernel_reads_the_old_value
// CHECK: %[[NEW:.*]] = kerf.kernel
// CHECK: kerf.matmul
// CHECK: %[[COPY:.*]] = kerf.kernel(%[[NEW]])
// CHECK: return %[[COPY]]
func.func @a_later_kernel_reads_the_old_value(%w: !square) -> (!square {kerf.overwrites = 0}, !square) {
  %0 = kerf.map %w : f32[8, 8] -> f32[8, 8] "math.exp"
  %1 = kerf.matmul %w, %w : f32[8, 8], f32[8, 8] -> f32[8, 8]
  return %0, %1 : !square, !square
}
