// Factorisations, and the products that JAX does not print.
func.func public @main(%a: tensor<3x3xf32>, %b: tensor<2x3xf32>)
    -> (tensor<2x3xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<2x3xf32>) {
  %square = stablehlo.einsum %a, %a, config = "ik,jk->ij" : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  %ridge = stablehlo.constant dense<[[2.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 2.0]]> : tensor<3x3xf32>
  %positive = stablehlo.add %square, %ridge : tensor<3x3xf32>
  %lower = stablehlo.cholesky %positive, lower = true : tensor<3x3xf32>
  %upper = stablehlo.cholesky %positive : tensor<3x3xf32>
  %0 = "stablehlo.triangular_solve"(%lower, %b) {left_side = false, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>}
    : (tensor<3x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %columns = stablehlo.transpose %b, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "stablehlo.triangular_solve"(%upper, %columns) {left_side = true, lower = false, unit_diagonal = true, transpose_a = #stablehlo<transpose TRANSPOSE>}
    : (tensor<3x3xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %2 = stablehlo.dot %a, %columns : (tensor<3x3xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %3 = stablehlo.dot_general %b, %a, contracting_dims = [1] x [1] : (tensor<2x3xf32>, tensor<3x3xf32>) -> tensor<2x3xf32>
  return %0, %1, %2, %3 : tensor<2x3xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<2x3xf32>
}

func.func private @inputs() -> (tensor<3x3xf32>, tensor<2x3xf32>) {
  %0 = stablehlo.constant dense<[[1.0, -2.7, -1.9], [-0.2, -0.4, 0.2], [0.2, 2.1, -1.1]]> : tensor<3x3xf32>
  %1 = stablehlo.constant dense<[[-0.4, 2.0, 0.6], [0.7, -0.5, -1.6]]> : tensor<2x3xf32>
  return %0, %1 : tensor<3x3xf32>, tensor<2x3xf32>
}

func.func private @outputs() -> (tensor<2x3xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<2x3xf32>) {
  %0 = stablehlo.constant dense<[[-0.101667, 1.44608, 0.237036], [0.0561282, -0.613756, -0.632096]]> : tensor<2x3xf32>
  %1 = stablehlo.constant dense<[[-0.4, 0.7], [2.05364, -0.593877], [1.58532, -1.35519]]> : tensor<3x2xf32>
  %2 = stablehlo.constant dense<[[-6.94, 5.09], [-0.6, -0.26], [3.46, 0.85]]> : tensor<3x2xf32>
  %3 = stablehlo.constant dense<[[-6.94, -0.6, 3.46], [5.09, -0.26, 0.85]]> : tensor<2x3xf32>
  return %0, %1, %2, %3 : tensor<2x3xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<2x3xf32>
}
