// Special functions, in double precision.
func.func public @main(%x: tensor<1x4xf64>) -> tensor<8x4xf64> {
  %p = stablehlo.exponential %x : tensor<1x4xf64>
  %u = stablehlo.tanh %x : tensor<1x4xf64>
  %s = stablehlo.exponential %p : tensor<1x4xf64>
  %n = stablehlo.constant dense<[[0.0, 1.0, 2.0, 3.0]]> : tensor<1x4xf64>
  %far = stablehlo.constant dense<[[-0.5, 9.0, 17.0, 40.0]]> : tensor<1x4xf64>
  %erfc = chlo.erfc %p : tensor<1x4xf64> -> tensor<1x4xf64>
  %erf_inv = chlo.erf_inv %u : tensor<1x4xf64> -> tensor<1x4xf64>
  %lgamma = chlo.lgamma %x : tensor<1x4xf64> -> tensor<1x4xf64>
  %digamma = chlo.digamma %x : tensor<1x4xf64> -> tensor<1x4xf64>
  %bessel_i1e = chlo.bessel_i1e %far : tensor<1x4xf64> -> tensor<1x4xf64>
  %zeta = chlo.zeta %s, %p : tensor<1x4xf64>, tensor<1x4xf64> -> tensor<1x4xf64>
  %polygamma = chlo.polygamma %n, %p : tensor<1x4xf64>, tensor<1x4xf64> -> tensor<1x4xf64>
  %next_after = chlo.next_after %x, %p : tensor<1x4xf64>, tensor<1x4xf64> -> tensor<1x4xf64>
  %all = stablehlo.concatenate %erfc, %erf_inv, %lgamma, %digamma, %bessel_i1e, %zeta, %polygamma, %next_after, dim = 0 : (tensor<1x4xf64>, tensor<1x4xf64>, tensor<1x4xf64>, tensor<1x4xf64>, tensor<1x4xf64>, tensor<1x4xf64>, tensor<1x4xf64>, tensor<1x4xf64>) -> tensor<8x4xf64>
  return %all : tensor<8x4xf64>
}

func.func private @inputs() -> (tensor<1x4xf64>) {
  %0 = stablehlo.constant dense<[[-1.1, 0.2, -0.5, 0.2]]> : tensor<1x4xf64>
  return %0 : tensor<1x4xf64>
}

func.func private @outputs() -> (tensor<8x4xf64>) {
  %0 = stablehlo.constant dense<[[0.63781870192223, 0.084109429208722, 0.39102285565849, 0.084109429208722], [-0.90720003320086, 0.17674256144581, -0.43559028781958, 0.17674256144581], [2.2736511529245, 1.5240638224308, 1.2655121234846, 1.5240638224308], [10.154163959144, -5.2890398965922, 0.036489973978577, -5.2890398965922], [-0.15642080318487, 0.12722498393589, 0.094581910679578, 0.062482229074442], [7.2888264808422, 0.61068324863087, 3.5564013610171, 0.61068324863087], [-3.1367063632594, 1.236470053329, -9.6597505654213, 3.0355756737296], [-1.1, 0.2, -0.5, 0.2]]> : tensor<8x4xf64>
  return %0 : tensor<8x4xf64>
}
