func.func @main(%x: tensor<29x29xf32>, %w: tensor<29x29xf32>) -> tensor<29x29xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %steps = stablehlo.constant dense<5> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %state = %x) : tensor<i32>, tensor<29x29xf32>
  cond {
    %more = stablehlo.compare LT, %i, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %mixed = stablehlo.dot_general %state, %w, contracting_dims = [0] x [0] : (tensor<29x29xf32>, tensor<29x29xf32>) -> tensor<29x29xf32>
    %squashed = stablehlo.tanh %mixed : tensor<29x29xf32>
    %row = stablehlo.dynamic_slice %x, %i, %zero, sizes = [1, 29] : (tensor<29x29xf32>, tensor<i32>, tensor<i32>) -> tensor<1x29xf32>
    %next = stablehlo.dynamic_update_slice %squashed, %row, %i, %zero : (tensor<29x29xf32>, tensor<1x29xf32>, tensor<i32>, tensor<i32>) -> tensor<29x29xf32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %next : tensor<i32>, tensor<29x29xf32>
  }
  return %end#1 : tensor<29x29xf32>
}
