// RUN: tir-opt %s --convert-linalg-to-tir --split-input-file --verify-diagnostics

// expected-error @+1 {{an array needs a rank, no encoding, and integers or floats}}
func.func @complex(%A: tensor<4xcomplex<f32>>) {
  return
}

// -----

func.func @choice(%first: i1, %A: tensor<4xf32>, %B: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{chooses an array at run time}}
  %C = scf.if %first -> tensor<4xf32> {
    %negated = arith.negf %A : tensor<4xf32>
    scf.yield %negated : tensor<4xf32>
  } else {
    scf.yield %B : tensor<4xf32>
  }
  return %C : tensor<4xf32>
}

// -----

func.func @tiles(%A: tensor<?xf32>, %B: tensor<?x?xf32>, %n: index) -> tensor<?x?xf32> {
  // expected-error @+1 {{needs tensors and constant tiles}}
  %C = linalg.pack %A inner_dims_pos = [0] inner_tiles = [%n] into %B
      : tensor<?xf32> -> tensor<?x?xf32>
  return %C : tensor<?x?xf32>
}
