// Tuples, tokens, calls, branches, and loops that count and that do not.
func.func public @main(%x: tensor<3xf32>, %k: tensor<i32>) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<2x3xf32>, tensor<3xf32>) {
  %token = stablehlo.create_token : !stablehlo.token
  %later = stablehlo.after_all %token : !stablehlo.token
  %pair = stablehlo.tuple %k, %x : tuple<tensor<i32>, tensor<3xf32>>
  %same = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<i32>, tensor<3xf32>>) -> tensor<3xf32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %is_small = stablehlo.compare LT, %k, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %0 = "stablehlo.if"(%is_small) ({
    %r = func.call @twice(%same) : (tensor<3xf32>) -> tensor<3xf32>
    stablehlo.return %r : tensor<3xf32>
  }, {
    %r = stablehlo.logistic %x : tensor<3xf32>
    stablehlo.return %r : tensor<3xf32>
  }) : (tensor<i1>) -> tensor<3xf32>
  %below = stablehlo.not %k : tensor<i32>
  %1 = "stablehlo.case"(%below) ({
    stablehlo.return %x : tensor<3xf32>
  }, {
    stablehlo.return %0 : tensor<3xf32>
  }, {
    %r = stablehlo.negate %x : tensor<3xf32>
    stablehlo.return %r : tensor<3xf32>
  }) : (tensor<i32>) -> tensor<3xf32>
  %blank = stablehlo.constant dense<7.0> : tensor<2x3xf32>
  %2:4 = stablehlo.while(%i = %zero, %state = %x, %rows = %blank, %step = %x) : tensor<i32>, tensor<3xf32>, tensor<2x3xf32>, tensor<3xf32>
  cond {
    %go = stablehlo.compare LT, %i, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.multiply %state, %step : tensor<3xf32>
    %row = stablehlo.broadcast %next, sizes = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
    %more = stablehlo.dynamic_update_slice %rows, %row, %i, %zero : (tensor<2x3xf32>, tensor<1x3xf32>, tensor<i32>, tensor<i32>) -> tensor<2x3xf32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %next, %more, %step : tensor<i32>, tensor<3xf32>, tensor<2x3xf32>, tensor<3xf32>
  }
  %3:2 = stablehlo.while(%n = %two, %state = %x) : tensor<i32>, tensor<3xf32>
  cond {
    %go = stablehlo.compare GE, %n, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %fewer = stablehlo.subtract %n, %one : tensor<i32>
    %next = func.call @twice(%state) : (tensor<3xf32>) -> tensor<3xf32>
    stablehlo.return %fewer, %next : tensor<i32>, tensor<3xf32>
  }
  return %0, %1, %2#1, %2#2, %3#1 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<2x3xf32>, tensor<3xf32>
}

func.func private @twice(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.add %x, %x : tensor<3xf32>
  return %0 : tensor<3xf32>
}

func.func private @inputs() -> (tensor<3xf32>, tensor<i32>) {
  %0 = stablehlo.constant dense<[0.8, -1.6, 0.3]> : tensor<3xf32>
  %1 = stablehlo.constant dense<2> : tensor<i32>
  return %0, %1 : tensor<3xf32>, tensor<i32>
}

func.func private @outputs() -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<2x3xf32>, tensor<3xf32>) {
  %0 = stablehlo.constant dense<[0.689974, 0.167982, 0.574443]> : tensor<3xf32>
  %1 = stablehlo.constant dense<[-0.8, 1.6, -0.3]> : tensor<3xf32>
  %2 = stablehlo.constant dense<[0.512, -4.096, 0.027]> : tensor<3xf32>
  %3 = stablehlo.constant dense<[[0.64, 2.56, 0.09], [0.512, -4.096, 0.027]]> : tensor<2x3xf32>
  %4 = stablehlo.constant dense<[6.4, -12.8, 2.4]> : tensor<3xf32>
  return %0, %1, %2, %3, %4 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<2x3xf32>, tensor<3xf32>
}
