#source0 = {op = "tanh", file = "-", line = 2}
#source1 = {op = "exponential", file = "-", line = 3}
#source2 = {op = "dot_general", file = "-", line = 4}
module attributes {npu.version = 1, npu.after = "skip_fills", npu.job = {name = "main", target = {name = "tiny", keys = [["host.bytes_per_cycle", 8], ["host.latency_cycles", 100]]}, signature = {arguments = [{name = "arg0", role = "input", dtype = f32, shape = [32, 32], space = "host"}, {name = "arg1", role = "input", dtype = f32, shape = [128, 32]}], results = [{name = "out0", role = "output", dtype = f32, shape = [128, 32]}, {name = "out1", role = "output", dtype = f32, shape = [128, 32], space = "host"}]}}} {
  "npu.program"() ({
  ^bb0(%0: tensor<32x32xf32, "host">, %1: tensor<128x32xf32>):
    // fuses tanh; tiles 1024/4096 in 24576 bytes of SRAM; 2125 cycles predicted, limited by hbm
    %2 = "npu.kernel"() ({
    ^bb0(%3: tensor<128x32xf32>):
      %4 = "npu.load"(%1) {access = {flat = affine_map<(d0) -> (d0)>}, source = #source0} : (tensor<128x32xf32>) -> (f32)
      %5 = "npu.vtanh"(%4) {source = #source0} : (f32) -> (f32)
      "npu.store"(%5, %3) {dtype = f32, access = {flat = affine_map<(d0) -> (d0)>}, source = #source0} : (f32, tensor<128x32xf32>) -> ()
    }) {extents = [4096], schedule = {tiles = [1024], order = [0], cores = 2}} : () -> (tensor<128x32xf32>)
    // fuses exponential; tiles 1024/4096 in 24576 bytes of SRAM; 2125 cycles predicted, limited by hbm
    %6 = "npu.kernel"() ({
    ^bb0(%7: tensor<128x32xf32>):
      %8 = "npu.load"(%1) {access = {flat = affine_map<(d0) -> (d0)>}, source = #source1} : (tensor<128x32xf32>) -> (f32)
      %9 = "npu.vexp"(%8) {source = #source1} : (f32) -> (f32)
      "npu.store"(%9, %7) {dtype = f32, access = {flat = affine_map<(d0) -> (d0)>}, source = #source1} : (f32, tensor<128x32xf32>) -> ()
    }) {extents = [4096], schedule = {tiles = [1024], order = [0], cores = 2}} : () -> (tensor<128x32xf32>)
    %10 = "npu.transfer"(%0) {extents = [1024], written = {flat = affine_map<(d0) -> (d0)>}, read = {flat = affine_map<(d0) -> (d0)>}, source = #source2} : (tensor<32x32xf32, "host">) -> (tensor<32x32xf32>)
    // fuses dot_general; tiles 8/128 x 16/32 x 32/32 in 7168 bytes of SRAM; 4639 cycles predicted, limited by matrix
    %11 = "npu.kernel"() ({
    ^bb0(%12: tensor<128x32xf32>):
      %13 = "npu.load"(%6) {access = {flat = affine_map<(d0, d1, d2) -> (d0 * 32 + d2)>}, source = #source2} : (tensor<128x32xf32>) -> (f32)
      %14 = "npu.load"(%10) {access = {flat = affine_map<(d0, d1, d2) -> (d1 + d2 * 32)>}, source = #source2} : (tensor<32x32xf32>) -> (f32)
      %15 = "npu.matmul"(%13, %14) {folded = [2], source = #source2} : (f32, f32) -> (f32)
      "npu.store"(%15, %12) {dtype = f32, access = {flat = affine_map<(d0, d1) -> (d0 * 32 + d1)>}, source = #source2} : (f32, tensor<128x32xf32>) -> ()
    }) {extents = [128, 32, 32], schedule = {tiles = [8, 16, 32], order = [1, 0], cores = 2}} : () -> (tensor<128x32xf32>)
    %16 = "npu.transfer"(%2) {extents = [4096], written = {flat = affine_map<(d0) -> (d0)>}, read = {flat = affine_map<(d0) -> (d0)>}, source = #source2} : (tensor<128x32xf32>) -> (tensor<128x32xf32, "host">)
    "npu.yield"(%11, %16) : (tensor<128x32xf32>, tensor<128x32xf32, "host">) -> ()
  }) : () -> ()
}
