#include <pybind11/stl.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "driver/simulator.h"
#include "driver/system.h"
#include "plugin/python/bindings.h"
#include "plugin/python/exit_guard.h"
#include "plugin/python/interrupt.h"
#include "visa/native/error.h"

namespace npu {
namespace {

namespace py = pybind11;

using Contents = std::vector<std::optional<std::string_view>>;

// The bytes of a contiguous Python buffer, which stay put for as long as this lives.
class BytesView {
 public:
  explicit BytesView(py::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw py::error_already_set();
  }
  BytesView(const BytesView&) = delete;
  BytesView& operator=(const BytesView&) = delete;
  ~BytesView() { PyBuffer_Release(&view_); }

  std::string_view bytes() const {
    return {static_cast<const char*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_;
};

py::bytes ToBytes(const std::byte* data, int64_t size) {
  return py::bytes(reinterpret_cast<const char*>(data), size);
}

// The hooks must outlive the launch.
void ConnectHooks(py::handle send, py::handle recv, py::handle on_failure, LaunchOptions& options) {
  if (!on_failure.is_none()) {
    options.on_failure = [on_failure](const Statistics& statistics) {
      const py::gil_scoped_acquire gil;
      on_failure(TraceToPython(statistics));
    };
  }
  if (!send.is_none()) {
    options.send = [send](int64_t channel, const std::byte* data, int64_t size) {
      const py::gil_scoped_acquire gil;
      send(channel, ToBytes(data, size));
    };
  }
  if (!recv.is_none()) {
    options.recv = [recv](int64_t channel, std::byte* data, int64_t size) {
      const py::gil_scoped_acquire gil;
      const BytesView reply(recv(channel, size));
      if (static_cast<int64_t>(reply.bytes().size()) != size) {
        Fail(ErrorCode::kInvalidArgument, "the host gave ", reply.bytes().size(),
             " bytes on channel ", channel, ", where the program expects ", size);
      }
      std::copy_n(reinterpret_cast<const std::byte*>(reply.bytes().data()), size, data);
    };
  }
}

void ConnectSignals(const InterruptScope& interrupt, LaunchOptions& options) {
  const py::module_ threading = py::module_::import("threading");
  if (!threading.attr("current_thread")().is(threading.attr("main_thread")())) {
    // Python's handlers run on the main thread alone, which would then wait for this one to exit.
    options.poll = [&interrupt] {
      if (!interrupt.has_fired() && !interrupt.is_dismissed()) return;
      const py::gil_scoped_acquire gil;
      PyErr_SetNone(interrupt.is_dismissed() ? PyExc_SystemExit : PyExc_KeyboardInterrupt);
      throw py::error_already_set();
    };
    return;
  }
  // Runs the handlers now and then. Taking the GIL more often would starve the launch.
  using Clock = std::chrono::steady_clock;
  options.poll = [last = Clock::now()]() mutable {
    if (Clock::now() - last < std::chrono::milliseconds(50)) return;
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    last = Clock::now();
  };
}

std::vector<std::shared_ptr<driver::Buffer>> CopyToChip(
    const std::shared_ptr<const driver::System>& system, const Program& program, int64_t chip,
    const Contents& inputs) {
  std::vector<std::shared_ptr<driver::Buffer>> buffers;
  auto spec = program.buffers.begin();
  for (const auto& input : inputs) {
    if (!input) {
      Fail(ErrorCode::kInvalidArgument, "input ", buffers.size(),
           " is missing, which only a timing-only run allows");
    }
    spec = std::find_if(spec, program.buffers.end(),
                        [](const BufferSpec& each) { return each.role == Role::kInput; });
    const bool is_extra = spec == program.buffers.end();
    const Space space = is_extra ? Space::kHbm : spec->space;
    const std::string_view own = is_extra ? *input : ShareOf(*input, *spec++, program, chip);
    buffers.push_back(std::make_shared<driver::Buffer>(system, chip, space, own.size()));
    buffers.back()->Write(0, own.data(), own.size());
  }
  return buffers;
}

driver::LaunchResult LaunchOnce(const std::string& address,
                                const std::shared_ptr<const Program>& program,
                                const Contents& inputs, const LaunchOptions& options) {
  const auto system = std::make_shared<const driver::System>(address, program->target);
  const driver::LoadedProgram loaded(system, program);
  std::vector<driver::ChipLaunch> chips;
  for (int64_t chip = 0; chip < program->target.chips; ++chip) {
    chips.push_back({chip, CopyToChip(system, *program, chip, inputs), options});
  }
  return loaded.Launch(chips);
}

py::tuple Run(const py::buffer& binary, const std::vector<py::object>& inputs,
              const std::string& address, bool timing_only, int64_t trace_events,
              bool trace_scalars, bool check, std::optional<int64_t> max_cycles,
              std::map<std::string, int64_t> trip_counts, std::map<std::string, bool> branches,
              std::optional<std::array<int, 3>> period, const py::object& send,
              const py::object& recv, const py::object& on_failure) {
  LaunchOptions options;
  options.timeline = options.wants_statistics = true;
  options.trace_events = trace_events;
  options.trace_scalars = trace_scalars;
  options.check = check;
  options.max_cycles = max_cycles.value_or(options.max_cycles);
  options.trip_counts = std::move(trip_counts);
  options.branches = std::move(branches);
  options.period = period;
  ConnectHooks(send, recv, on_failure, options);
  const InterruptScope interrupt;
  ConnectSignals(interrupt, options);

  const BytesView image(binary);
  std::deque<BytesView> views;
  Contents contents;
  for (const py::object& input : inputs) {
    contents.emplace_back();
    if (!input.is_none()) contents.back() = views.emplace_back(input).bytes();
  }

  driver::LaunchResult result;
  {
    const py::gil_scoped_release no_gil;
    const auto program = std::make_shared<const Program>(BorrowProgram(image.bytes()));
    if (timing_only) {
      result.statistics = driver::Estimate(program, contents, options);
    } else {
      result = LaunchOnce(address, program, contents, options);
    }
  }
  py::list outputs;
  for (const auto& output : result.outputs) {
    output->View([&](const std::byte* data) { outputs.append(ToBytes(data, output->size())); });
  }
  return py::make_tuple(outputs, ToPython(result.statistics));
}

py::object CallGuarded(const py::function& function) {
  if (IsAnotherThreadExiting()) {
    PyErr_SetNone(PyExc_SystemExit);
    throw py::error_already_set();
  }
  const ExitGuard guard;
  return function();
}

const char* NameOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::kCancelled:
      return "CANCELLED";
    case ErrorCode::kInvalidArgument:
      return "INVALID_ARGUMENT";
    case ErrorCode::kDeadlineExceeded:
      return "DEADLINE_EXCEEDED";
    case ErrorCode::kResourceExhausted:
      return "RESOURCE_EXHAUSTED";
    case ErrorCode::kFailedPrecondition:
      return "FAILED_PRECONDITION";
    case ErrorCode::kOutOfRange:
      return "OUT_OF_RANGE";
    case ErrorCode::kUnimplemented:
      return "UNIMPLEMENTED";
    case ErrorCode::kUnavailable:
      return "UNAVAILABLE";
    case ErrorCode::kInternal:
      break;
  }
  return "INTERNAL";
}

void BindError(py::module_& module) {
  // Never released, since the translator may run for as long as the interpreter does.
  static py::handle type;
  type = py::exception<Error>(module, "SimulatorError", PyExc_RuntimeError).release();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const py::object exception = type(ToText(error.what()));
      exception.attr("code") = NameOf(error.code());
      PyErr_SetObject(type.ptr(), exception.ptr());
    }
  });
}

}  // namespace

void BindSimulator(py::module_& module) {
  BindError(module);
  module.def("run", &Run, "Runs a binary, and returns its outputs and statistics.",
             py::arg("binary"), py::arg("inputs"), py::kw_only(), py::arg("driver") = "",
             py::arg("timing_only") = false, py::arg("trace_events") = 0,
             py::arg("trace_scalars") = false, py::arg("check") = false,
             py::arg("max_cycles") = py::none(), py::arg("trip_counts") = py::dict(),
             py::arg("branches") = py::dict(), py::arg("period") = py::none(),
             py::arg("send") = py::none(), py::arg("recv") = py::none(),
             py::arg("on_failure") = py::none());
  module.def("call_guarded", &CallGuarded, py::arg("function"));
}

}  // namespace npu
