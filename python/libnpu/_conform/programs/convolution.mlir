func.func @main(%x: tensor<2x15x13x11xi8>, %w: tensor<3x3x11x19xi8>) -> tensor<2x8x13x19xi32> {
  %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [2, 1], pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x15x13x11xi8>, tensor<3x3x11x19xi8>) -> tensor<2x8x13x19xi32>
  return %y : tensor<2x8x13x19xi32>
}
