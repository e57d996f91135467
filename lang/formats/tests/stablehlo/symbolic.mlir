// Sizes that are known only at run time, as `jax.export` writes them.
func.func public @main(%x: tensor<?x2xf32>, %y: tensor<?xf32>) -> (tensor<?xf32>, tensor<?x2xf32>) attributes {jax.uses_shape_polymorphism = true} {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x2xf32>) -> tensor<i32>
  %m = stablehlo.get_dimension_size %y, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %same = stablehlo.compare EQ, %m, %n, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%same) {api_version = 2 : i32, error_message = "differ", has_side_effect = true} : (tensor<i1>) -> ()
  %0:2 = call @body(%n, %x, %y) : (tensor<i32>, tensor<?x2xf32>, tensor<?xf32>) -> (tensor<?xf32>, tensor<?x2xf32>)
  return %0#0, %0#1 : tensor<?xf32>, tensor<?x2xf32>
}

func.func private @body(%n: tensor<i32> {jax.global_constant = "rows"}, %x: tensor<?x2xf32>, %y: tensor<?xf32>)
    -> (tensor<?xf32>, tensor<?x2xf32>) {
  %two = stablehlo.constant dense<2> : tensor<1xi32>
  %rows = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %all = stablehlo.multiply %rows, %two : tensor<1xi32>
  %0 = stablehlo.dynamic_reshape %x, %all : (tensor<?x2xf32>, tensor<1xi32>) -> tensor<?xf32>
  %shape = stablehlo.concatenate %rows, %two, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %wide = stablehlo.dynamic_broadcast_in_dim %y, %shape, dims = [0] : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  %count = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<2xi32>) -> tensor<?x2xf32>
  %1 = stablehlo.multiply %wide, %count : tensor<?x2xf32>
  return %0, %1 : tensor<?xf32>, tensor<?x2xf32>
}

func.func private @inputs() -> (tensor<3x2xf32>, tensor<3xf32>) {
  %0 = stablehlo.constant dense<[[1.2, -0.3], [-0.8, 0.8], [0.3, 0.9]]> : tensor<3x2xf32>
  %1 = stablehlo.constant dense<[-0.3, -1.5, -0.1]> : tensor<3xf32>
  return %0, %1 : tensor<3x2xf32>, tensor<3xf32>
}

func.func private @outputs() -> (tensor<6xf32>, tensor<3x2xf32>) {
  %0 = stablehlo.constant dense<[1.2, -0.3, -0.8, 0.8, 0.3, 0.9]> : tensor<6xf32>
  %1 = stablehlo.constant dense<[[-0.0, -0.0], [-1.5, -1.5], [-0.2, -0.2]]> : tensor<3x2xf32>
  return %0, %1 : tensor<6xf32>, tensor<3x2xf32>
}
