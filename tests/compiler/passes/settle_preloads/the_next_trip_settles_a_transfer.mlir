#source0 = {op = "while", file = "-", line = 5}
#source1 = {op = "compare", file = "-", line = 6}
#source2 = {op = "dynamic_update_slice", file = "-", line = 10}
#source3 = {op = "add", file = "-", line = 8}
module attributes {npu.version = 1, npu.after = "pipeline_loops", npu.job = {name = "main", target = {name = "tiny", keys = [["host.bytes_per_cycle", 8], ["host.latency_cycles", 100]]}, signature = {arguments = [{name = "arg0", role = "input", dtype = f32, shape = [1, 32]}], results = [{name = "out0", role = "output", dtype = f32, shape = [4, 32], space = "host"}]}}} {
  "npu.program"() ({
  ^bb0(%0: tensor<1x32xf32>):
    %1 = "npu.place"() {at = {buffer = "out0", offset = 0, home = 0}} : () -> (tensor<4x32xf32, "host">)
    %2 = "npu.place"() {at = {buffer = "out0", offset = 0, home = 0}} : () -> (tensor<4x32xf32, "host">)
    "npu.place"(%0) {tensor = "?", at = {buffer = "arg0", offset = 0, home = 1}} : (tensor<1x32xf32>) -> ()
    %3 = "npu.while"() ({
    ^bb0(%4: index):
      %5 = "npu.slt"(%4) {b = 4, source = #source1} : (index) -> (index)
      "npu.yield"(%5) : (index) -> ()
    }, {
    ^bb0(%6: index):
      %7 = "npu.max"(%6) {b = 0, source = #source2} : (index) -> (index)
      %8 = "npu.min"(%7) {b = 3, source = #source2} : (index) -> (index)
      "npu.section"(%0, %1, %1) ({
      ^bb0(%9: index):
        "npu.if"(%9) ({
          %10 = "npu.mul"(%8) {b = 128, source = #source2} : (index) -> (index)
          %11 = "npu.memref"(%1, %10) {shift = "?", extents = [32], strides = [1]} : (tensor<4x32xf32, "host">, index) -> (!npu.memref<f32>)
          %12 = "npu.memref"(%0) {extents = [32], strides = [1]} : (tensor<1x32xf32>) -> (!npu.memref<f32>)
          "npu.dma.preload"(%11, %12) {source = #source2} : (!npu.memref<f32>, !npu.memref<f32>) -> ()
        }) {predicate = "eq", rhs = 1, source = #source2} : (index) -> ()
      }) {name = "transfer f32[32] to host", cores = 2, reads = ["?", "?"], note = "It goes on beside the kernels that follow. Its cycles are those that one waits.", source = #source2} : (tensor<1x32xf32>, tensor<4x32xf32, "host">, tensor<4x32xf32, "host">) -> ()
      %13 = "npu.add"(%6) {b = 1, source = #source3} : (index) -> (index)
      %14 = "npu.sext"(%13) {bits = 32, source = #source3} : (index) -> (index)
      "npu.yield"(%14) : (index) -> ()
    }) {initial = [0], source = #source0} : () -> (index)
  }) {buffers = [{name = "arg0", role = "input", dtype = f32, shape = [1, 32]}, {name = "out0", role = "output", dtype = f32, shape = [4, 32], space = "host"}]} : () -> ()
}
