// The three batch normalisations.
func.func public @main(%x: tensor<3x2xf32>, %g: tensor<3x2xf32>, %scale: tensor<2xf32>, %offset: tensor<2xf32>)
    -> (tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) {epsilon = 1.0e-2 : f32, feature_index = 1 : i64}
    : (tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>)
  %z = "stablehlo.batch_norm_inference"(%g, %scale, %offset, %mean, %variance) {epsilon = 1.0e-2 : f32, feature_index = 1 : i64}
    : (tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  %d:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %g) {epsilon = 1.0e-2 : f32, feature_index = 1 : i64}
    : (tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<3x2xf32>) -> (tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>)
  return %y, %z, %d#0, %d#1, %d#2 : tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>
}

func.func private @inputs() -> (tensor<3x2xf32>, tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %0 = stablehlo.constant dense<[[0.3, 0.8], [0.3, -1.3], [0.9, 0.4]]> : tensor<3x2xf32>
  %1 = stablehlo.constant dense<[[-0.5, 0.6], [0.4, 0.3], [0.0, 0.5]]> : tensor<3x2xf32>
  %2 = stablehlo.constant dense<[-0.7, -0.2]> : tensor<2xf32>
  %3 = stablehlo.constant dense<[-0.5, 0.6]> : tensor<2xf32>
  return %0, %1, %2, %3 : tensor<3x2xf32>, tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>
}

func.func private @outputs() -> (tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %0 = stablehlo.constant dense<[[-0.0333333, 0.418031], [-0.0333333, 0.876592], [-1.43333, 0.505376]]> : tensor<3x2xf32>
  %1 = stablehlo.constant dense<[[1.83333, 0.461704], [-0.266667, 0.527213], [0.666667, 0.48354]]> : tensor<3x2xf32>
  %2 = stablehlo.constant dense<[[1.05432, -0.00477216], [-1.04568, -0.000607358], [-0.00864198, 0.00537953]]> : tensor<3x2xf32>
  %3 = stablehlo.constant dense<[0.0666667, 0.367577]> : tensor<2xf32>
  %4 = stablehlo.constant dense<[-0.1, 1.4]> : tensor<2xf32>
  return %0, %1, %2, %3, %4 : tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>
}
