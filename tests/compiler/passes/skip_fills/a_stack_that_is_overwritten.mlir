#source0 = {op = "while", file = "-", line = 5}
#source1 = {op = "compare", file = "-", line = 6}
#source2 = {op = "add", file = "-", line = 8}
#source3 = {op = "dynamic_update_slice", file = "-", line = 10}
module attributes {npu.version = 1, npu.after = "fit_grids", npu.job = {name = "main", target = {name = "tiny", keys = [["host.bytes_per_cycle", 8], ["host.latency_cycles", 100]]}, signature = {arguments = [{name = "arg0", role = "input", dtype = f32, shape = [1, 32]}], results = [{name = "out0", role = "output", dtype = f32, shape = [4, 32], space = "host"}]}}} {
  "npu.program"() ({
  ^bb0(%0: tensor<1x32xf32>):
    // fuses while; tiles 128/128 in 64 bytes of SRAM; 181 cycles predicted, limited by latency
    %1 = "npu.kernel"() ({
    ^bb0(%2: tensor<4x32xf32, "host">):
      %3 = "npu.splat"() {source = #source0} : () -> (f32)
      "npu.store"(%3, %2) {dtype = f32, access = {flat = affine_map<(d0) -> (d0)>}, source = #source0} : (f32, tensor<4x32xf32, "host">) -> ()
    }) {extents = [128], schedule = {tiles = [128], order = [0], cores = 1}} : () -> (tensor<4x32xf32, "host">)
    %4, %5 = "npu.while"(%1) ({
    ^bb0(%6: index, %7: tensor<4x32xf32, "host">):
      %8 = "npu.slt"(%6) {b = 4, source = #source1} : (index) -> (index)
      "npu.yield"(%8) : (index) -> ()
    }, {
    ^bb0(%9: index, %10: tensor<4x32xf32, "host">):
      %11 = "npu.add"(%9) {b = 1, source = #source2} : (index) -> (index)
      %12 = "npu.sext"(%11) {bits = 32, source = #source2} : (index) -> (index)
      %13 = "npu.max"(%9) {b = 0, source = #source3} : (index) -> (index)
      %14 = "npu.min"(%13) {b = 3, source = #source3} : (index) -> (index)
      %15 = "npu.transfer"(%0, %14, %10) {extents = [32], written = {flat = affine_map<(d0) -> (d0)>, shifts = [["?", 32]]}, read = {flat = affine_map<(d0) -> (d0)>}, prior = "?", source = #source3} : (tensor<1x32xf32>, index, tensor<4x32xf32, "host">) -> (tensor<4x32xf32, "host">)
      "npu.yield"(%12, %15) : (index, tensor<4x32xf32, "host">) -> ()
    }) {initial = [0, "?"], source = #source0} : (tensor<4x32xf32, "host">) -> (index, tensor<4x32xf32, "host">)
    "npu.yield"(%5) : (tensor<4x32xf32, "host">) -> ()
  }) : () -> ()
}
