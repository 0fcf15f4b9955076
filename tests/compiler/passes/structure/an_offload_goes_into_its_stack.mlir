module attributes {npu.after = "apply_layouts", npu.job = {name = "main", signature = {arguments = [{dtype = f32, name = "arg0", role = "input", shape = [1, 32]}], results = [{dtype = f32, name = "out0", role = "output", shape = [4, 32], space = "host"}]}, target = {keys = [["host.bytes_per_cycle", 8], ["host.latency_cycles", 100]], name = "tiny"}}, npu.version = 1 : i64} {
  func.func @main(%arg0: tensor<1x32xf32>) -> tensor<4x32xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<4x32xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<1> : tensor<i32>
    %c_1 = stablehlo.constant dense<4> : tensor<i32>
    %0:2 = stablehlo.while(%iterArg = %c, %iterArg_2 = %cst) : tensor<i32>, tensor<4x32xf32>
    cond {
      %1 = stablehlo.compare LT, %iterArg, %c_1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      %1 = stablehlo.add %iterArg, %c_0 : tensor<i32>
      %2 = stablehlo.optimization_barrier {npu.memory = "host"} %arg0 : tensor<1x32xf32>
      %3 = stablehlo.dynamic_update_slice %iterArg_2, %2, %iterArg, %c : (tensor<4x32xf32>, tensor<1x32xf32>, tensor<i32>, tensor<i32>) -> tensor<4x32xf32>
      stablehlo.return %1, %3 : tensor<i32>, tensor<4x32xf32>
    }
    return %0#1 : tensor<4x32xf32>
  }
}
