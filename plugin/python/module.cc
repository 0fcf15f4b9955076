// libnpu._native. It is the same library that frameworks load, so Python sees their launches.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>

#include "plugin/api.h"
#include "plugin/execute.h"
#include "plugin/python/bindings.h"
#include "plugin/python/exit_guard.h"
#include "plugin/python/interrupt.h"
#include "plugin/recording.h"
#include "plugin/spool.h"
#include "plugin/topology.h"

namespace py = pybind11;

PYBIND11_MODULE(_native, module) {
  using npu::plugin::Recording;

  npu::BindSimulator(module);
  npu::BindDrivers(module);
  // A thread that asks for the GIL while Python finalizes is killed, and aborts if it is in C++.
  py::module_::import("atexit").attr("register")(py::cpp_function([] {
    npu::DismissGuardedThreads();
    const py::gil_scoped_release no_gil;
    npu::AwaitInterruptedLaunches();
  }));
  module.def("set_stablehlo_version", npu::plugin::SetStablehloVersion, py::arg("version"));
  module.def("limit_launches_to", npu::plugin::LimitLaunchesTo, py::arg("cycles"));
  module.def("spool_launches_to", npu::plugin::SpoolLaunchesTo, py::arg("folder"));
  module.def("compile_deferred", npu::plugin::CompileDeferred);
  module.attr("MAX_TRACE_EVENTS") = npu::plugin::kMaxTraceEvents;
  py::class_<Recording>(module, "Recording")
      .def(py::init<int64_t>(), py::arg("trace_events"))
      .def("stop", &Recording::Stop)
      .def("transfers",
           [](const Recording& recording) {
             using npu::plugin::kRouteNames;
             const auto [totals, traced] = recording.transfers();
             py::list rows, events;
             for (size_t route = 0; route < totals.size(); ++route) {
               const auto [count, bytes, cycles] = totals[route];
               if (count > 0) rows.append(py::make_tuple(kRouteNames[route], count, bytes, cycles));
             }
             for (const npu::plugin::Transfer& each : traced) {
               events.append(py::make_tuple(kRouteNames[static_cast<int>(each.route)], each.bytes,
                                            each.start, each.cycles));
             }
             return py::make_tuple(rows, events);
           })
      .def("entries", [](const Recording& recording) {
        py::list entries;
        for (const Recording::Entry& entry : recording.entries()) {
          const auto program = reinterpret_cast<uintptr_t>(entry.statistics.program.get());
          py::dict statistics = npu::ToPython(entry.statistics);
          // It is valid for as long as the recording is.
          statistics["binary"] = py::memoryview::from_memory(entry.statistics.program->image);
          entries.append(py::make_tuple(program, statistics, entry.count, entry.start));
        }
        return entries;
      });
}
