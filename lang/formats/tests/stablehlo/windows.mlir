// Gathers, convolutions and padding, and constants in each notation.
#loc1 = loc("model.py":3:4 to :20)
func.func public @main(%x: tensor<2x4x2xf32>, %at: tensor<2x2xi32>)
    -> (tensor<2x2x2xf32>, tensor<2x2x2xf32>, tensor<2x4x1xf32>, tensor<1x8x2xf32>, tensor<2x2xf32>) {
  %0 = "stablehlo.gather"(%x, %at) {dimension_numbers = #stablehlo.gather<offset_dims = [1, 2], collapsed_slice_dims = [0], start_index_map = [0, 1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2, 2>}
    : (tensor<2x4x2xf32>, tensor<2x2xi32>) -> tensor<2x2x2xf32>
  %1 = "stablehlo.torch_index_select"(%x, %at) {dim = 1 : i64, batch_dims = 1 : i64} : (tensor<2x4x2xf32>, tensor<2x2xi32>) -> tensor<2x2x2xf32>
  %w = stablehlo.constant dense<"0x0000803F0000004000004040000080C0"> : tensor<2x2x1xf32>
  %2 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2], pad = [[2, -1]], lhs_dilate = [2], reverse = [true]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x4x2xf32>, tensor<2x2x1xf32>) -> tensor<2x4x1xf32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %3 = stablehlo.pad %x, %lowest, low = [-1, 1, 0], high = [0, 0, 0], interior = [0, 1, 0] : (tensor<2x4x2xf32>, tensor<f32>) -> tensor<1x8x2xf32>
  %4 = stablehlo.reduce(%x init: %lowest) applies stablehlo.maximum across dimensions = [1] : (tensor<2x4x2xf32>, tensor<f32>) -> tensor<2x2xf32> loc("max"(#loc1))
  return %0, %1, %2, %3, %4 : tensor<2x2x2xf32>, tensor<2x2x2xf32>, tensor<2x4x1xf32>, tensor<1x8x2xf32>, tensor<2x2xf32>
}

func.func private @inputs() -> (tensor<2x4x2xf32>, tensor<2x2xi32>) {
  %0 = stablehlo.constant dense<[[[0.3, 0.8], [0.3, -1.3], [0.9, 0.4], [-0.5, 0.6]], [[0.4, 0.3], [0.0, 0.5], [-0.7, -0.2], [-0.5, 0.6]]]> : tensor<2x4x2xf32>
  %1 = stablehlo.constant dense<[[3, 0], [1, 1]]> : tensor<2x2xi32>
  return %0, %1 : tensor<2x4x2xf32>, tensor<2x2xi32>
}

func.func private @outputs() -> (tensor<2x2x2xf32>, tensor<2x2x2xf32>, tensor<2x4x1xf32>, tensor<1x8x2xf32>, tensor<2x2xf32>) {
  %0 = stablehlo.constant dense<[[[0.4, 0.3], [0.0, 0.5]], [[0.0, 0.5], [-0.7, -0.2]]]> : tensor<2x2x2xf32>
  %1 = stablehlo.constant dense<[[[-0.5, 0.6], [0.3, 0.8]], [[0.0, 0.5], [0.0, 0.5]]]> : tensor<2x2x2xf32>
  %2 = stablehlo.constant dense<[[[0.0], [-2.3], [6.1], [1.1]], [[0.0], [0.0], [-2.0], [-1.3]]]> : tensor<2x4x1xf32>
  %3 = stablehlo.constant dense<[[[0xFF800000, 0xFF800000], [0.4, 0.3], [0xFF800000, 0xFF800000], [0.0, 0.5], [0xFF800000, 0xFF800000], [-0.7, -0.2], [0xFF800000, 0xFF800000], [-0.5, 0.6]]]> : tensor<1x8x2xf32>
  %4 = stablehlo.constant dense<[[0.9, 0.8], [0.4, 0.6]]> : tensor<2x2xf32>
  return %0, %1, %2, %3, %4 : tensor<2x2x2xf32>, tensor<2x2x2xf32>, tensor<2x4x1xf32>, tensor<1x8x2xf32>, tensor<2x2xf32>
}
