module attributes {mhlo.num_replicas = CHIPS : i32} {
  func.func @main(%x: tensor<37x53xf32>) -> tensor<37x53xf32> {
    %y = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<37x53xf32>) -> tensor<37x53xf32>
    return %y : tensor<37x53xf32>
  }
}
