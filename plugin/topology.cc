#include "plugin/topology.h"

#include <future>
#include <memory>
#include <string_view>
#include <utility>

#include "plugin/abi.h"
#include "plugin/error.h"
#include "plugin/executable.h"
#include "visa/native/topology.h"

using npu::Concat;

PJRT_TopologyDescription::PJRT_TopologyDescription(const PJRT_NamedValue* options, size_t count) {
  const auto find = [&](std::string_view name, PJRT_NamedValue_Type type) {
    for (const PJRT_NamedValue* option = options; option != options + count; ++option) {
      if (std::string_view(option->name, option->name_size) == name && option->type == type) {
        return option;
      }
    }
    npu::Fail(npu::ErrorCode::kInvalidArgument, "the NPU's client needs the option '", name,
              "'; load the plugin through libnpu's entry point, which supplies it");
  };
  const auto text = [&](std::string_view name) {
    const PJRT_NamedValue* option = find(name, PJRT_NamedValue_kString);
    return std::string(option->string_value, option->value_size);
  };
  const auto number = [&](std::string_view name) {
    return find(name, PJRT_NamedValue_kInt64)->int64_value;
  };
  chip.name = text("target_name");
#define NPU_READ_KEY(field, key, min, max, required) chip.field = number(key);
  NPU_TARGET_KEYS(NPU_READ_KEY)
#undef NPU_READ_KEY
  version = text("version");
  target = text("target");
  driver = text("driver");
  own_chip = number("own_chip");
  const npu::links::Topology wiring(chip);
  for (int id = 0; id < chip.chips; ++id) {
    const auto [column, row, plane] = npu::links::CoordinatesOf(id, wiring.sides());
    coordinates_.push_back({column, row, plane});
    owned_descriptions_.push_back({id,
                                   own_chip < 0 ? 0 : id,
                                   "NPU " + chip.name,
                                   Concat("npu:", id),
                                   Concat("NpuDevice(id=", id, ", target=", chip.name, ")"),
                                   {npu::plugin::NamedInteger("num_cores", chip.cores),
                                    npu::plugin::NamedList("coords", coordinates_.back())}});
    descriptions.push_back(&owned_descriptions_.back());
  }
}

struct PJRT_SerializedTopology {
  std::string bytes;
};

namespace npu::plugin {
namespace {

void Create(PJRT_TopologyDescription_Create_Args& args) {
  args.topology = new PJRT_TopologyDescription(args.create_options, args.num_options);
}

void Destroy(PJRT_TopologyDescription_Destroy_Args& args) { delete args.topology; }

void PlatformName(PJRT_TopologyDescription_PlatformName_Args& args) {
  Expose(kPlatformName, args.platform_name, args.platform_name_size);
}

void PlatformVersion(PJRT_TopologyDescription_PlatformVersion_Args& args) {
  Expose(args.topology->version, args.platform_version, args.platform_version_size);
}

void DeviceDescriptions(PJRT_TopologyDescription_GetDeviceDescriptions_Args& args) {
  Expose(args.topology->descriptions, args.descriptions, args.num_descriptions);
}

void Attributes(PJRT_TopologyDescription_Attributes_Args& args) {
  args.attributes = nullptr;
  args.num_attributes = 0;
}

void Serialize(PJRT_TopologyDescription_Serialize_Args& args) {
  args.serialized_topology = new PJRT_SerializedTopology{args.topology->target};
  args.serialized_topology_deleter = [](PJRT_SerializedTopology* owned) { delete owned; };
  Expose(args.serialized_topology->bytes, args.serialized_bytes, args.serialized_bytes_size);
}

using Compiled = std::shared_ptr<const CompiledProgram>;

// Python makes one such call at a time.
auto& deferred = *new std::packaged_task<Compiled()>;
auto& outcome = *new std::future<Compiled>;

void Compile(PJRT_Compile_Args& args) {
  if (outcome.valid()) {
    args.executable = new PJRT_Executable{outcome.get()};
    return;
  }
  const PJRT_Program& program = *args.program;
  deferred = std::packaged_task<Compiled()>(
      [code = std::string(program.code, program.code_size),
       format = std::string(program.format, program.format_size), target = args.topology->target,
       options = std::string(args.compile_options, args.compile_options_size)] {
        return std::make_shared<const CompiledProgram>(CallCompiler(code, format, target, options),
                                                       target, options);
      });
  Fail(ErrorCode::kUnavailable, "only JAX can compile for a topology of NPUs");
}

}  // namespace

bool CompileDeferred() {
  if (!deferred.valid()) return false;
  std::packaged_task<Compiled()> task = std::move(deferred);
  outcome = task.get_future();
  task();
  return true;
}

void BindTopology(PJRT_Api& api) {
  api.PJRT_TopologyDescription_Create = Entry<Create>;
  api.PJRT_TopologyDescription_Destroy = Entry<Destroy>;
  api.PJRT_TopologyDescription_PlatformName = Entry<PlatformName>;
  api.PJRT_TopologyDescription_PlatformVersion = Entry<PlatformVersion>;
  api.PJRT_TopologyDescription_GetDeviceDescriptions = Entry<DeviceDescriptions>;
  api.PJRT_TopologyDescription_Attributes = Entry<Attributes>;
  api.PJRT_TopologyDescription_Serialize = Entry<Serialize>;
  api.PJRT_Compile = Entry<Compile>;
}

}  // namespace npu::plugin
