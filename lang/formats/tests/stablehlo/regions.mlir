// Regions that no standard op stands for.
func.func public @main(%x: tensor<2x5xf32>, %k: tensor<2x5xi32>, %at: tensor<3x1xi32>)
    -> (tensor<2x5xf32>, tensor<2x5xf32>, tensor<2xi32>, tensor<2x3xi32>, tensor<2x5xf32>, tensor<2x5xf32>) {
  %0 = "stablehlo.map"(%x, %k) ({
  ^bb0(%a: tensor<f32>, %n: tensor<i32>):
    %b = stablehlo.convert %n : (tensor<i32>) -> tensor<f32>
    %r = stablehlo.atan2 %a, %b : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<2x5xf32>, tensor<2x5xi32>) -> tensor<2x5xf32>
  %1 = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %p = stablehlo.abs %a : tensor<f32>
    %q = stablehlo.abs %b : tensor<f32>
    %r = stablehlo.compare GT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %r : tensor<i1>
  }) {dimension = 1 : i64, is_stable = true} : (tensor<2x5xf32>) -> tensor<2x5xf32>
  %none = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.reduce(%k init: %none) applies stablehlo.xor across dimensions = [1] : (tensor<2x5xi32>, tensor<i32>) -> tensor<2xi32>
  %3 = "stablehlo.reduce_window"(%k, %none) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %r = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %r : tensor<i32>
  }) {window_dimensions = array<i64: 1, 3>, window_strides = array<i64: 1, 2>, padding = dense<[[0, 0], [1, 1]]> : tensor<2x2xi64>}
    : (tensor<2x5xi32>, tensor<i32>) -> tensor<2x3xi32>
  %part = stablehlo.slice %x [0:2, 0:5:2] : (tensor<2x5xf32>) -> tensor<2x3xf32>
  %4 = "stablehlo.scatter"(%x, %at, %part) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %p = stablehlo.multiply %b, %b : tensor<f32>
    %r = stablehlo.add %a, %p : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0], inserted_window_dims = [1], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>}
    : (tensor<2x5xf32>, tensor<3x1xi32>, tensor<2x3xf32>) -> tensor<2x5xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %5 = "stablehlo.select_and_scatter"(%x, %part, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %r = stablehlo.compare LE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %r : tensor<i1>
  }, {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %r = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {window_dimensions = array<i64: 1, 3>} : (tensor<2x5xf32>, tensor<2x3xf32>, tensor<f32>) -> tensor<2x5xf32>
  return %0, %1, %2, %3, %4, %5 : tensor<2x5xf32>, tensor<2x5xf32>, tensor<2xi32>, tensor<2x3xi32>, tensor<2x5xf32>, tensor<2x5xf32>
}

func.func private @inputs() -> (tensor<2x5xf32>, tensor<2x5xi32>, tensor<3x1xi32>) {
  %0 = stablehlo.constant dense<[[0.0, -0.5, 0.6, 0.9, 0.3], [-0.8, 0.7, -0.5, 0.9, -1.1]]> : tensor<2x5xf32>
  %1 = stablehlo.constant dense<[[2, 3, 3, 3, 1], [1, 2, 1, 3, 0]]> : tensor<2x5xi32>
  %2 = stablehlo.constant dense<[[3], [2], [1]]> : tensor<3x1xi32>
  return %0, %1, %2 : tensor<2x5xf32>, tensor<2x5xi32>, tensor<3x1xi32>
}

func.func private @outputs() -> (tensor<2x5xf32>, tensor<2x5xf32>, tensor<2xi32>, tensor<2x3xi32>, tensor<2x5xf32>, tensor<2x5xf32>) {
  %0 = stablehlo.constant dense<[[0.0, -0.165149, 0.197396, 0.291457, 0.291457], [-0.674741, 0.336675, -0.463648, 0.291457, -1.5708]]> : tensor<2x5xf32>
  %1 = stablehlo.constant dense<[[0.9, 0.6, -0.5, 0.3, 0.0], [-1.1, 0.9, -0.8, 0.7, -0.5]]> : tensor<2x5xf32>
  %2 = stablehlo.constant dense<[0, 1]> : tensor<2xi32>
  %3 = stablehlo.constant dense<[[5, 9, 4], [3, 6, 3]]> : tensor<2x3xi32>
  %4 = stablehlo.constant dense<[[0.0, -0.41, 0.96, 0.9, 0.3], [-0.8, 1.91, -0.25, 1.54, -1.1]]> : tensor<2x5xf32>
  %5 = stablehlo.constant dense<[[0.0, 0.6, 0.0, 0.0, 0.3], [-0.8, 0.0, -0.5, 0.0, -1.1]]> : tensor<2x5xf32>
  return %0, %1, %2, %3, %4, %5 : tensor<2x5xf32>, tensor<2x5xf32>, tensor<2xi32>, tensor<2x3xi32>, tensor<2x5xf32>, tensor<2x5xf32>
}
