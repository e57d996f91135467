// Arithmetic on complex numbers.
func.func public @main(%x: tensor<1x2xf32>, %y: tensor<1x2xf32>) -> (tensor<18x2xf32>, tensor<18x2xf32>) {
  %z = stablehlo.complex %x, %y : tensor<1x2xcomplex<f32>>
  %w = stablehlo.constant dense<[[(0.5, -1.0), (2.0, 0.25)]]> : tensor<1x2xcomplex<f32>>
  %negate = stablehlo.negate %z : tensor<1x2xcomplex<f32>>
  %sign = stablehlo.sign %z : tensor<1x2xcomplex<f32>>
  %exponential = stablehlo.exponential %z : tensor<1x2xcomplex<f32>>
  %exponential_minus_one = stablehlo.exponential_minus_one %z : tensor<1x2xcomplex<f32>>
  %log = stablehlo.log %z : tensor<1x2xcomplex<f32>>
  %log_plus_one = stablehlo.log_plus_one %z : tensor<1x2xcomplex<f32>>
  %sqrt = stablehlo.sqrt %z : tensor<1x2xcomplex<f32>>
  %rsqrt = stablehlo.rsqrt %z : tensor<1x2xcomplex<f32>>
  %sine = stablehlo.sine %z : tensor<1x2xcomplex<f32>>
  %cosine = stablehlo.cosine %z : tensor<1x2xcomplex<f32>>
  %tan = stablehlo.tan %z : tensor<1x2xcomplex<f32>>
  %tanh = stablehlo.tanh %z : tensor<1x2xcomplex<f32>>
  %logistic = stablehlo.logistic %z : tensor<1x2xcomplex<f32>>
  %subtract = stablehlo.subtract %z, %w : tensor<1x2xcomplex<f32>>
  %multiply = stablehlo.multiply %z, %w : tensor<1x2xcomplex<f32>>
  %divide = stablehlo.divide %z, %w : tensor<1x2xcomplex<f32>>
  %power = stablehlo.power %z, %w : tensor<1x2xcomplex<f32>>
  %fft = stablehlo.fft %z, type = FFT, length = [2] : (tensor<1x2xcomplex<f32>>) -> tensor<1x2xcomplex<f32>>
  %all = stablehlo.concatenate %negate, %sign, %exponential, %exponential_minus_one, %log, %log_plus_one, %sqrt, %rsqrt, %sine, %cosine, %tan, %tanh, %logistic, %subtract, %multiply, %divide, %power, %fft, dim = 0 : (tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>, tensor<1x2xcomplex<f32>>) -> tensor<18x2xcomplex<f32>>
  %real = stablehlo.real %all : (tensor<18x2xcomplex<f32>>) -> tensor<18x2xf32>
  %imag = stablehlo.imag %all : (tensor<18x2xcomplex<f32>>) -> tensor<18x2xf32>
  return %real, %imag : tensor<18x2xf32>, tensor<18x2xf32>
}

func.func private @inputs() -> (tensor<1x2xf32>, tensor<1x2xf32>) {
  %0 = stablehlo.constant dense<[[-0.3, 0.0]]> : tensor<1x2xf32>
  %1 = stablehlo.constant dense<[[-0.3, 1.3]]> : tensor<1x2xf32>
  return %0, %1 : tensor<1x2xf32>, tensor<1x2xf32>
}

func.func private @outputs() -> (tensor<18x2xf32>, tensor<18x2xf32>) {
  %0 = stablehlo.constant dense<[[0.3, -0.0], [-0.707107, 0.0], [0.707731, 0.267499], [-0.292269, -0.732501], [-0.857399, 0.262364], [-0.272364, 0.494771], [0.249263, 0.806226], [0.587518, 0.620174], [-0.308919, 0.0], [0.99865, 1.97091], [-0.280805, 0.0], [-0.316617, 0.0], [0.423896, 0.5], [-0.8, -2.0], [-0.45, -0.325], [0.12, 0.08], [0.0585881, -1.13869], [-0.3, -0.3]]> : tensor<18x2xf32>
  %1 = stablehlo.constant dense<[[0.3, -1.3], [-0.707107, 1.0], [-0.218927, 0.963558], [-0.218927, 0.963558], [-2.35619, 1.5708], [-0.404892, 0.915101], [-0.601774, 0.806226], [1.4184, -0.620174], [-0.290919, 1.69838], [-0.0899919, -0.0], [-0.316617, 0.861723], [-0.280805, 3.6021], [-0.0738551, 0.380102], [0.7, 1.05], [0.15, 2.6], [-0.36, 0.64], [-0.0194609, -0.0747952], [1.0, -1.6]]> : tensor<18x2xf32>
  return %0, %1 : tensor<18x2xf32>, tensor<18x2xf32>
}
