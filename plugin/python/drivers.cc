#include <pybind11/stl.h>

#include <memory>
#include <string>

#include "driver/socket/server.h"
#include "driver/system.h"
#include "plugin/python/bindings.h"
#include "visa/native/target_keys.h"

namespace npu {

namespace py = pybind11;
using driver::Buffer, driver::System, driver::socket::Server;

void BindDrivers(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> no_gil;
  py::class_<Buffer, std::shared_ptr<Buffer>>(module, "Buffer")
      .def(
          "write",
          [](const Buffer& buffer, int64_t offset, const std::string& bytes) {
            buffer.Write(offset, bytes.data(), bytes.size());
          },
          no_gil)
      .def("read", [](const Buffer& buffer, int64_t offset, size_t size) {
        std::string bytes(size, 0);
        buffer.Read(offset, bytes.data(), size);
        return py::bytes(bytes);
      });
  py::class_<System, std::shared_ptr<System>>(module, "System")
      .def(py::init([](const std::string& address, std::string name, const TargetKeys& keys) {
        const py::gil_scoped_release released;
        return std::make_shared<System>(address, TargetOf(std::move(name), keys));
      }))
      .def_property_readonly("driver_name",
                             [](const System& system) { return ToText(system.api().name); })
      .def_property_readonly("target_name",
                             [](const System& system) { return ToText(system.target().name); })
      .def_property_readonly("keys", [](const System& system) { return KeysOf(system.target()); })
      .def(
          "allocate",
          [](std::shared_ptr<System> system, int64_t chip, int space, int64_t bytes) {
            return std::make_shared<Buffer>(std::move(system), chip, static_cast<Space>(space),
                                            bytes);
          },
          no_gil);
  py::class_<Server>(module, "Server")
      .def(py::init([](std::string name, const TargetKeys& keys) {
        return std::make_unique<Server>(TargetOf(std::move(name), keys));
      }))
      .def("close", &Server::Close, no_gil)
      .def("attach", &Server::Attach, no_gil)
      .def("retire", &Server::Retire, no_gil);
}

}  // namespace npu
