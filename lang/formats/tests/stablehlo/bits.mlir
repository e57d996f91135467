// Integers, their bits, and random bits.
func.func public @main(%k: tensor<1x4xi32>, %state: tensor<2xui64>) -> (tensor<7x4xi32>, tensor<1x4x2xi16>, tensor<3xui64>, tensor<3xui64>, tensor<2xui64>) {
  %n = stablehlo.constant dense<[[-7, 2147483647, 0, 100]]> : tensor<1x4xi32>
  %divide = stablehlo.divide %n, %k : tensor<1x4xi32>
  %remainder = stablehlo.remainder %n, %k : tensor<1x4xi32>
  %shift_left = stablehlo.shift_left %n, %k : tensor<1x4xi32>
  %shift_right_logical = stablehlo.shift_right_logical %n, %k : tensor<1x4xi32>
  %shift_right_arithmetic = stablehlo.shift_right_arithmetic %n, %k : tensor<1x4xi32>
  %popcnt = stablehlo.popcnt %shift_left : tensor<1x4xi32>
  %count_leading_zeros = stablehlo.count_leading_zeros %shift_left : tensor<1x4xi32>
  %all = stablehlo.concatenate %divide, %remainder, %shift_left, %shift_right_logical, %shift_right_arithmetic, %popcnt, %count_leading_zeros, dim = 0 : (tensor<1x4xi32>, tensor<1x4xi32>, tensor<1x4xi32>, tensor<1x4xi32>, tensor<1x4xi32>, tensor<1x4xi32>, tensor<1x4xi32>) -> tensor<7x4xi32>
  %halves = stablehlo.bitcast_convert %shift_left : (tensor<1x4xi32>) -> tensor<1x4x2xi16>
  %next, %first = stablehlo.rng_bit_generator %state, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui64>)
  %last, %second = stablehlo.rng_bit_generator %next, algorithm = PHILOX : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui64>)
  return %all, %halves, %first, %second, %last : tensor<7x4xi32>, tensor<1x4x2xi16>, tensor<3xui64>, tensor<3xui64>, tensor<2xui64>
}

func.func private @inputs() -> (tensor<1x4xi32>, tensor<2xui64>) {
  %0 = stablehlo.constant dense<[[1, 2, 3, 3]]> : tensor<1x4xi32>
  %1 = stablehlo.constant dense<[0, 0]> : tensor<2xui64>
  return %0, %1 : tensor<1x4xi32>, tensor<2xui64>
}

func.func private @outputs() -> (tensor<7x4xi32>, tensor<1x4x2xi16>, tensor<3xui64>, tensor<3xui64>, tensor<2xui64>) {
  %0 = stablehlo.constant dense<[[-7, 1073741823, 0, 33], [0, 1, 0, 1], [-14, -4, 0, 800], [2147483644, 536870911, 0, 12], [-4, 536870911, 0, 12], [29, 30, 0, 3], [0, 0, 32, 22]]> : tensor<7x4xi32>
  %1 = stablehlo.constant dense<[[[-14, -1], [-4, -1], [0, 0], [800, 0]]]> : tensor<1x4x2xi16>
  %2 = stablehlo.constant dense<[11077253088097075545, 13897614985444391724, 18164676955841373932]> : tensor<3xui64>
  %3 = stablehlo.constant dense<[7657373526131797801, 7872641813117997903, 12795836425052210004]> : tensor<3xui64>
  %4 = stablehlo.constant dense<[0, 5]> : tensor<2xui64>
  return %0, %1, %2, %3, %4 : tensor<7x4xi32>, tensor<1x4x2xi16>, tensor<3xui64>, tensor<3xui64>, tensor<2xui64>
}
