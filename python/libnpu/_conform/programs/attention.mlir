func.func @main(%q: tensor<3x37x19xf32>, %k: tensor<3x83x19xf32>, %v: tensor<3x83x21xf32>) -> tensor<3x37x21xf32> {
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %scores = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (tensor<3x37x19xf32>, tensor<3x83x19xf32>) -> tensor<3x37x83xf32>
  %top = stablehlo.reduce(%scores init: %least) applies stablehlo.maximum across dimensions = [2] : (tensor<3x37x83xf32>, tensor<f32>) -> tensor<3x37xf32>
  %tops = stablehlo.broadcast_in_dim %top, dims = [0, 1] : (tensor<3x37xf32>) -> tensor<3x37x83xf32>
  %shifted = stablehlo.subtract %scores, %tops : tensor<3x37x83xf32>
  %powers = stablehlo.exponential %shifted : tensor<3x37x83xf32>
  %sum = stablehlo.reduce(%powers init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<3x37x83xf32>, tensor<f32>) -> tensor<3x37xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (tensor<3x37xf32>) -> tensor<3x37x83xf32>
  %weights = stablehlo.divide %powers, %sums : tensor<3x37x83xf32>
  %y = stablehlo.dot_general %weights, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<3x37x83xf32>, tensor<3x83x21xf32>) -> tensor<3x37x21xf32>
  return %y : tensor<3x37x21xf32>
}
