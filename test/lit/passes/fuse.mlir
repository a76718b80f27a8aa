// RUN: kerf-opt %s --fuse | FileCheck %s
// RUN: kerf-opt %s --fuse=merge=false | FileCheck %s --check-prefix=APART

!square = !kerf.tensor<f32[N, N]>

// CHECK-LABEL: @prologue_and_epilogue
// CHECK-NEXT: kerf.kernel
// CHECK-NOT: kerf.kernel
// APART-LABEL: @prologue_and_epilogue
// APART-COUNT-4: kerf.kernel
// APART-NOT: kerf.kernel
// APART: return
func.func @prologue_and_epilogue(%x: !square) -> !square {
  %0 = kerf.map %x : f32[N, N] -> f32[N, N] "math.exp"
  %1 = kerf.matmul %0, %x : f32[N, N], f32[N, N] -> f32[N, N]
  %2 = kerf.map %1, %x : f32[N, N], f32[N, N] -> f32[N, N] "arith.addf"
  %3 = kerf.view %2 [i1, i0] : f32[N, N] -> f32[N, N]
  return %3 : !square
}

// CHECK-LABEL: @a_result_ends_the_epilogue
// CHECK: kerf.matmul
// CHECK-NEXT: kerf.yield
func.func @a_result_ends_the_epilogue(%x: !square) -> (!square, !square) {
  %0 = kerf.matmul %x, %x : f32[N, N], f32[N, N] -> f32[N, N]
  %1 = kerf.map %0 : f32[N, N] -> f32[N, N] "math.exp"
  return %0, %1 : !square, !square
}

// CHECK-LABEL: @two_elements_of_the_anchor_end_it_too
// CHECK: kerf.matmul
// CHECK-NEXT: kerf.yield
func.func @two_elements_of_the_anchor_end_it_too(%x: !square) -> !square {
  %0 = kerf.matmul %x, %x : f32[N, N], f32[N, N] -> f32[N, N]
  %1 = kerf.view %0 [i1, i0] : f32[N, N] -> f32[N, N]
  %2 = kerf.map %0, %1 : f32[N, N], f32[N, N] -> f32[N, N] "arith.addf"
  return %2 : !square
}

// CHECK-LABEL: @what_is_broadcast_is_computed_once
// CHECK: "math.exp"
// CHECK-NEXT: kerf.yield
// CHECK: kerf.view
// CHECK-NEXT: kerf.reduce
func.func @what_is_broadcast_is_computed_once(%x: !kerf.tensor<f32[N]>) -> !kerf.tensor<f32[1, N]> {
  %0 = kerf.map %x : f32[N] -> f32[N] "math.exp"
  %1 = kerf.view %0 [i1] : f32[N] -> f32[9, N]
  %2 = kerf.reduce sum %1 over [0] : f32[9, N] -> f32[1, N]
  return %2 : !kerf.tensor<f32[1, N]>
}

// CHECK-LABEL: @each_result_has_its_own_kernel
// CHECK: return %0, %1
func.func @each_result_has_its_own_kernel(%x: !square) -> (!square, !square) {
  return %x, %x : !square, !square
}

// CHECK-LABEL: @a_stretch_does_not_end_a_kernel
// CHECK: kerf.matmul
// CHECK-NEXT: kerf.stretch
// CHECK-NEXT: "arith.addf"
// CHECK-NOT: kerf.kernel
func.func @a_stretch_does_not_end_a_kernel(%x: !square, %y: !kerf.tensor<f32[2, N]>)
    -> !kerf.tensor<f32[2, N]> {
  %0 = kerf.matmul %x, %x : f32[N, N], f32[N, N] -> f32[N, N]
  %1 = kerf.stretch %0 : f32[N, N] -> f32[2, N]
  %2 = kerf.map %1, %y : f32[2, N], f32[2, N] -> f32[2, N] "arith.addf"
  return %2 : !kerf.tensor<f32[2, N]>
}

// The mask's broadcast comes first here, as it does in all layers but the first.
// CHECK-LABEL: @a_broadcast_stands_before_its_reader
// CHECK: kerf.kernel(%arg0, %arg1)
// CHECK: "math.exp"
// CHECK-NEXT: kerf.view
// CHECK-NEXT: "arith.addf"
func.func @a_broadcast_stands_before_its_reader(%x: !square, %mask: !kerf.tensor<f32[N]>) -> !square {
  %0 = kerf.view %mask [i1] : f32[N] -> f32[N, N]
  %1 = kerf.map %x : f32[N, N] -> f32[N, N] "math.exp"
  %2 = kerf.map %1, %0 : f32[N, N], f32[N, N] -> f32[N, N] "arith.addf"
  return %2 : !square
}
