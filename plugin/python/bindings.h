// The simulator and other drivers, as Python sees them.
#ifndef PLUGIN_PYTHON_BINDINGS_H_
#define PLUGIN_PYTHON_BINDINGS_H_

#include <pybind11/pybind11.h>

#include <string_view>

#include "driver/statistics.h"

namespace npu {

// Adds to the module:
//
//   run(binary, inputs, *, driver="", timing_only=False, trace_events=0, trace_scalars=False,
//       check=False, max_cycles=None, trip_counts={}, branches={}, send=None, recv=None,
//       on_failure=None) -> (outputs: list[bytes], statistics: dict)
//     `inputs` are contiguous buffers, and are left unchanged. A timing-only run takes None for
//     one that is unknown, and has no outputs. The hooks are send(channel, bytes) and
//     recv(channel, size) -> bytes, and on_failure(trace). Ctrl-C raises KeyboardInterrupt.
//     On several chips, an input is the same for all or holds every chip's in turn, and the outputs
//     are each chip's in turn.
//
//   call_guarded(function) -> what it returns
//     If Python exits meanwhile, it first raises SystemExit in the function, and lets that unwind.
//
//   SimulatorError, a RuntimeError whose `code` is a name such as "RESOURCE_EXHAUSTED".
void BindSimulator(pybind11::module_& module);

// Adds System, Buffer and Server, as _native.pyi has them.
void BindDrivers(pybind11::module_& module);

// Plain data, where WORK is the keys cycles, instructions, macs, padded_macs, vector_elements,
// hbm_read_bytes and hbm_written_bytes, and SOURCE is the keys op, scope, file and line:
//
//   program, timing_only, clock_mhz, WORK, sram_peak_bytes, hbm_peak_bytes, hbm_least_bytes
//   kernels:        [{index, name, note, file, line, busy: {engine: cycles}, communicates, WORK,
//                     runs, cores, dram_busy, total_busy: {engine: cycles on all cores}}]
//   sources:        [{index, SOURCE, WORK}]  Both lists sum to the totals, and start with the cost
//                                            of launching, whose name and op are "launch".
//   computations:   [(kernel's index, source's index, macs)]
//   traffic:        [(kernel's index, buffer's index, read, written, reach)]
//   activity:       {matrix_macs: [of 8, 16 and 32 bits], sram_bytes}
//   timeline:       [(core, engine, [(start, end, occupied, kernel's index)])]
//   engines:        [{core, engine, busy, stalled: {cause: cycles}, idle}]
//   host_callbacks: [{direction: "send" or "recv", count, bytes, SOURCE}]
//   chips
//   links:          [{chip, link, bytes, busy}]
//   assumptions:    [str]
//   trace:          {events: [(core, instruction, issued, start, end, done)], dropped: int,
//                    links: [(chip, link, instruction, start, end)], chips: int,
//                    instructions: {instruction: {name, engine, kernel, SOURCE}}}
//
// An engine is occupied from `start` to `end`, and its events do not overlap. Needs the GIL.
pybind11::dict ToPython(const Statistics& statistics);
pybind11::dict TraceToPython(const Statistics& statistics);

// Replaces what is not UTF-8, since a message may quote any bytes.
pybind11::str ToText(std::string_view text);

}  // namespace npu

#endif  // PLUGIN_PYTHON_BINDINGS_H_
