func.func @main(%x: tensor<67x131xbf16>, %w: tensor<131x45xbf16>, %b: tensor<45xf32>) -> tensor<67x45xbf16> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<67x131xbf16>, tensor<131x45xbf16>) -> tensor<67x45xf32>
  %bias = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<45xf32>) -> tensor<67x45xf32>
  %sum = stablehlo.add %product, %bias : tensor<67x45xf32>
  %gate = stablehlo.logistic %sum : tensor<67x45xf32>
  %gated = stablehlo.multiply %sum, %gate : tensor<67x45xf32>
  %y = stablehlo.convert %gated : (tensor<67x45xf32>) -> tensor<67x45xbf16>
  return %y : tensor<67x45xbf16>
}
