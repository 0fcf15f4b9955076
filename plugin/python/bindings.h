// The simulator and other drivers, as Python sees them.
#ifndef PLUGIN_PYTHON_BINDINGS_H_
#define PLUGIN_PYTHON_BINDINGS_H_

#include <pybind11/pybind11.h>

#include <string_view>

#include "driver/statistics.h"

namespace npu {

// Adds run, call_guarded and SimulatorError, as _native.pyi has them.
void BindSimulator(pybind11::module_& module);

// Adds System, Buffer and Server, as _native.pyi has them.
void BindDrivers(pybind11::module_& module);

// Plain data, where WORK and SOURCE stand for a key for each field of `Work` and of `Source`:
//
//   program, timing_only, clock_mhz, chips, WORK, hbm_least_bytes, lacking
//   sram_peak_bytes, hbm_peak_bytes, l2_peak_bytes, host_peak_bytes
//   kernels:        [{index, name, note, file, line, busy: {engine: cycles}, communicates, WORK,
//                     runs, cores, busiest_link, dram_busy, total_busy: {engine: cycles}}]
//   sources:        [{index, SOURCE, WORK}]  Both lists sum to the totals, and start with the cost
//                                            of launching, whose name and op are "launch".
//   computations:   [(kernel's index, source's index, macs)]
//   traffic:        [(kernel's index, buffer's index, read, written, reach)]
//   activity:       {matrix_macs: [of 8, 16 and 32 bits], sram_bytes}
//   timeline:       [(core, engine, [(start, end, occupied, kernel's index)])]
//   engines:        [{core, engine, busy, stalled: {cause: cycles}, idle}]
//   host_callbacks: [{direction: "send" or "recv", count, bytes, SOURCE}]
//   links:          [{chip, link, bytes, busy}]
//   noc_links:      [{from_core, to_core, bytes, busy}]
//   assumptions:    [str]
//   trace:          {events: [(core, instruction, issued, start, end, done)], dropped, chips,
//                    links: [(chip, link, instruction, start, end)],
//                    noc: [(chip, from_core, to_core, instruction, start, end)],
//                    instructions: {instruction: {name, engine, kernel, SOURCE}}}
//
// An engine is occupied from `start` to `end`, and its events do not overlap. Needs the GIL.
pybind11::dict ToPython(const Statistics& statistics);
pybind11::dict TraceToPython(const Statistics& statistics);

// Replaces what is not UTF-8, since a message may quote any bytes.
pybind11::str ToText(std::string_view text);

}  // namespace npu

#endif  // PLUGIN_PYTHON_BINDINGS_H_
