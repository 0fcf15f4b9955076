func.func @main(%table: tensor<256x23xf16>, %keys: tensor<75xui8>) -> tensor<75x23xf16> {
  %sorted = "stablehlo.sort"(%keys) ({
  ^bb0(%a: tensor<ui8>, %b: tensor<ui8>):
    %less = stablehlo.compare LT, %a, %b : (tensor<ui8>, tensor<ui8>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 0 : i64, is_stable = true} : (tensor<75xui8>) -> tensor<75xui8>
  %rows = "stablehlo.gather"(%table, %sorted) {dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 23>} : (tensor<256x23xf16>, tensor<75xui8>) -> tensor<75x23xf16>
  return %rows : tensor<75x23xf16>
}
