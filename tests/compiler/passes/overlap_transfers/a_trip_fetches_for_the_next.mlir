#source0 = {op = "while", file = "-", line = 5}
#source1 = {op = "compare", file = "-", line = 6}
#source2 = {op = "add", file = "-", line = 8}
#source3 = {op = "dynamic_slice", file = "-", line = 9}
#source4 = {op = "dot_general", file = "-", line = 11}
module attributes {npu.version = 1, npu.after = "skip_fills", npu.job = {name = "main", target = {name = "tiny", keys = [["host.bytes_per_cycle", 8], ["host.latency_cycles", 100]]}, signature = {arguments = [{name = "arg0", role = "input", dtype = f32, shape = [4, 32, 32], space = "host"}, {name = "arg1", role = "input", dtype = f32, shape = [128, 32]}], results = [{name = "out0", role = "output", dtype = f32, shape = [128, 32]}]}}} {
  "npu.program"() ({
  ^bb0(%0: tensor<4x32x32xf32, "host">, %1: tensor<128x32xf32>):
    %2, %3 = "npu.while"(%1) ({
    ^bb0(%4: index, %5: tensor<128x32xf32>):
      %6 = "npu.slt"(%4) {b = 4, source = #source1} : (index) -> (index)
      "npu.yield"(%6) : (index) -> ()
    }, {
    ^bb0(%7: index, %8: tensor<128x32xf32>):
      %9 = "npu.add"(%7) {b = 1, source = #source2} : (index) -> (index)
      %10 = "npu.sext"(%9) {bits = 32, source = #source2} : (index) -> (index)
      %11 = "npu.max"(%7) {b = 0, source = #source3} : (index) -> (index)
      %12 = "npu.min"(%11) {b = 3, source = #source3} : (index) -> (index)
      %13 = "npu.transfer"(%0, %12) {extents = [1024], written = {flat = affine_map<(d0) -> (d0)>}, read = {flat = affine_map<(d0) -> (d0)>, shifts = [["?", 1024]]}, source = #source4} : (tensor<4x32x32xf32, "host">, index) -> (tensor<32x32xf32>)
      // fuses dot_general; tiles 8/128 x 16/32 x 32/32 in 7168 bytes of SRAM; 4639 cycles predicted, limited by matrix
      %14 = "npu.kernel"() ({
      ^bb0(%15: tensor<128x32xf32>):
        %16 = "npu.load"(%8) {access = {flat = affine_map<(d0, d1, d2) -> (d0 * 32 + d2)>}, source = #source4} : (tensor<128x32xf32>) -> (f32)
        %17 = "npu.load"(%13) {access = {flat = affine_map<(d0, d1, d2) -> (d1 + d2 * 32)>}, source = #source4} : (tensor<32x32xf32>) -> (f32)
        %18 = "npu.matmul"(%16, %17) {folded = [2], source = #source4} : (f32, f32) -> (f32)
        "npu.store"(%18, %15) {dtype = f32, access = {flat = affine_map<(d0, d1) -> (d0 * 32 + d1)>}, source = #source4} : (f32, tensor<128x32xf32>) -> ()
      }) {extents = [128, 32, 32], schedule = {tiles = [8, 16, 32], order = [1, 0], cores = 2}} : () -> (tensor<128x32xf32>)
      "npu.yield"(%10, %14) : (index, tensor<128x32xf32>) -> ()
    }) {initial = [0, "?"], source = #source0} : (tensor<128x32xf32>) -> (index, tensor<128x32xf32>)
    "npu.yield"(%3) : (tensor<128x32xf32>) -> ()
  }) : () -> ()
}
