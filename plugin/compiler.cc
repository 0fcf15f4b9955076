#include "plugin/compiler.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>
#include <utility>

#include "plugin/compile_options.h"
#include "plugin/python/exit_guard.h"
#include "visa/native/error.h"

namespace npu::plugin {
namespace {

namespace py = pybind11;

Error Translate(const py::error_already_set& error) {
  if (error.matches(PyExc_KeyboardInterrupt)) {
    // The exception cannot cross the C API, so have Python raise it again on the other side.
    PyErr_SetInterrupt();
    return Error(ErrorCode::kCancelled, "compiling was interrupted");
  }
  if (const py::object& raised = error.value(); py::hasattr(raised, "pjrt_code")) {
    return Error(static_cast<ErrorCode>(raised.attr("pjrt_code").cast<int>()), py::str(raised));
  }
  // Anything else is the compiler's own fault, and its traceback is worth having.
  return Error(ErrorCode::kInternal, error.what());
}

}  // namespace

Compilation CallCompiler(std::string_view code, std::string_view format, const std::string& target,
                         std::string_view serialized_options) {
  const CompileOptions options(serialized_options);
  if (!Py_IsInitialized()) {
    Fail(ErrorCode::kFailedPrecondition, "the NPU's compiler needs Python, which is not running");
  }
  const py::gil_scoped_acquire gil;
  const ExitGuard guard;  // Older JAX leaves its compiling thread behind on Ctrl-C.
  try {
    const py::object compile = py::module_::import("libnpu._compile").attr("compile_for_plugin");
    auto [binary, stablehlo, failure] =
        compile(py::memoryview::from_memory(code), format, target, options.overrides,
                options.partitions, py::bytes(serialized_options))
            .cast<std::tuple<std::string, std::string, std::string>>();
    return {std::move(binary), std::move(stablehlo), std::move(failure)};
  } catch (const py::error_already_set& error) {
    throw Translate(error);
  }
}

}  // namespace npu::plugin
