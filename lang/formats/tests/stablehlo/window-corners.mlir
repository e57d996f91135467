// A sum over a window is exact, `top_k` is in total order, and a window that does not fit has no places.
func.func public @main(%x: tensor<41xf32>, %keys: tensor<5xf32>, %short: tensor<?xf32>)
    -> (tensor<1xi1>, tensor<5xi32>, tensor<0xf32>, tensor<?xf32>, tensor<1x1x0xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %one = stablehlo.constant dense<1.0> : tensor<1xf32>
  %sum = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %r = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {window_dimensions = array<i64: 41>} : (tensor<41xf32>, tensor<f32>) -> tensor<1xf32>
  %exact = stablehlo.compare EQ, %sum, %one : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xi1>
  %values, %order = chlo.top_k(%keys, k = 5) : tensor<5xf32> -> (tensor<5xf32>, tensor<5xi32>)
  %fixed = "stablehlo.reduce_window"(%keys, %lowest) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %r = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {window_dimensions = array<i64: 8>} : (tensor<5xf32>, tensor<f32>) -> tensor<0xf32>
  %open = "stablehlo.reduce_window"(%short, %lowest) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %r = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {window_dimensions = array<i64: 4>} : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
  %image = stablehlo.reshape %keys : (tensor<5xf32>) -> tensor<1x1x5xf32>
  %filter = stablehlo.reshape %x : (tensor<41xf32>) -> tensor<1x1x41xf32>
  %convolved = stablehlo.convolution(%image, %filter) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x1x5xf32>, tensor<1x1x41xf32>) -> tensor<1x1x0xf32>
  return %exact, %order, %fixed, %open, %convolved : tensor<1xi1>, tensor<5xi32>, tensor<0xf32>, tensor<?xf32>, tensor<1x1x0xf32>
}

func.func private @inputs() -> (tensor<41xf32>, tensor<5xf32>, tensor<1xf32>) {
  %one = stablehlo.constant dense<1.0> : tensor<1xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.pad %one, %zero, low = [0], high = [40], interior = [0] : (tensor<1xf32>, tensor<f32>) -> tensor<41xf32>
  %1 = stablehlo.constant dense<[0x80000000, 0.0, 0x7FC00000, 0xFFC00000, 1.0]> : tensor<5xf32>
  return %0, %1, %one : tensor<41xf32>, tensor<5xf32>, tensor<1xf32>
}

func.func private @outputs() -> (tensor<1xi1>, tensor<5xi32>, tensor<0xf32>, tensor<0xf32>, tensor<1x1x0xf32>) {
  %0 = stablehlo.constant dense<true> : tensor<1xi1>
  %1 = stablehlo.constant dense<[2, 4, 1, 0, 3]> : tensor<5xi32>
  %2 = stablehlo.constant dense<> : tensor<0xf32>
  %3 = stablehlo.constant dense<> : tensor<1x1x0xf32>
  return %0, %1, %2, %2, %3 : tensor<1xi1>, tensor<5xi32>, tensor<0xf32>, tensor<0xf32>, tensor<1x1x0xf32>
}
