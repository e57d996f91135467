// Quantised tensors, with one scale and with one for each column. The outputs follow the specification's formulas.
func.func public @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %q = stablehlo.uniform_quantize %x : (tensor<2x3xf32>) -> tensor<2x3x!quant.uniform<i8:f32, 0.0078125:3>>
  %sum = stablehlo.add %q, %q : (tensor<2x3x!quant.uniform<i8:f32, 0.0078125:3>>, tensor<2x3x!quant.uniform<i8:f32, 0.0078125:3>>) -> tensor<2x3x!quant.uniform<i8:f32, 0.015625:-2>>
  %0 = stablehlo.uniform_dequantize %sum : (tensor<2x3x!quant.uniform<i8:f32, 0.015625:-2>>) -> tensor<2x3xf32>
  %c = stablehlo.uniform_quantize %x : (tensor<2x3xf32>) -> tensor<2x3x!quant.uniform<i8<-7:7>:f32:1, {0.5, 0.125:1, 0.25}>>
  %1 = stablehlo.uniform_dequantize %c : (tensor<2x3x!quant.uniform<i8<-7:7>:f32:1, {0.5, 0.125:1, 0.25}>>) -> tensor<2x3xf32>
  return %0, %1 : tensor<2x3xf32>, tensor<2x3xf32>
}

func.func private @inputs() -> tensor<2x3xf32> {
  %0 = stablehlo.constant dense<[[0.3, -0.8, 2.0], [-1.3, 0.9, 0.1]]> : tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

func.func private @outputs() -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = stablehlo.constant dense<[[0.59375, -1.59375, 1.9375], [-1.96875, 1.796875, 0.203125]]> : tensor<2x3xf32>
  %1 = stablehlo.constant dense<[[0.5, -0.75, 1.75], [-1.5, 0.75, 0.0]]> : tensor<2x3xf32>
  return %0, %1 : tensor<2x3xf32>, tensor<2x3xf32>
}
