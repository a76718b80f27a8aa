// RUN: kerf-opt %s --split-input-file --verify-diagnostics

func.func @good(%to: !llvm.ptr<3>, %from: !llvm.ptr<4>, %inside: i1) {
  cuda.copy_async(%to, %from, %inside) {bytes = 16} : (!llvm.ptr<3>, !llvm.ptr<4>, i1) -> ()
  return
}

// -----

func.func @bad(%to: !llvm.ptr<3>, %from: !llvm.ptr<4>, %inside: i1) {
  // expected-error @below {{attribute 'bytes' failed to satisfy constraint}}
  cuda.copy_async(%to, %from, %inside) {bytes = 12} : (!llvm.ptr<3>, !llvm.ptr<4>, i1) -> ()
  return
}

// -----

func.func @bad(%row: !llvm.ptr<1>) {
  // expected-error @below {{operand #0 must be LLVM pointer in address space 3}}
  %0 = cuda.load_matrices(%row) {transposed = false} : (!llvm.ptr<1>) -> vector<4xi32>
  return
}

// -----

func.func @bad(%a: vector<4xi32>, %c: vector<4xf32>) {
  // expected-error @below {{operand #1 must be}}
  %0 = cuda.mma(%a, %a, %c) {lhs = "f16", rhs = "f16"}
      : (vector<4xi32>, vector<4xi32>, vector<4xf32>) -> vector<4xf32>
  return
}

// -----

func.func @bad(%x: f32) {
  // expected-error @below {{one of f16, bf16}}
  %0 = cuda.round_pair(%x, %x) {element = "tf32"} : (f32, f32) -> i32
  return
}
