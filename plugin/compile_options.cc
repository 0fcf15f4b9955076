#include "plugin/compile_options.h"

#include <algorithm>

#include "plugin/protobuf.h"
#include "visa/native/error.h"

namespace npu::plugin {
namespace {

enum OptionsField { kBuildOptions = 3, kOverride = 7 };
enum BuildOptionsField { kReplicas = 4, kPartitions = 5, kDeviceAssignment = 9 };
enum AssignmentField { kComputationDevices = 3 };
enum ComputationField { kReplicaDevices = 1 };
enum MapEntryField { kKey = 1, kValue = 2 };
enum OverrideField { kString = 1, kBool = 2, kInteger = 3 };

std::vector<int64_t> DeviceIdsOf(std::string_view assignment) {
  std::vector<std::vector<uint64_t>> partitions;
  const Message message(assignment);
  for (const Message::Field& field : message.fields()) {
    if (field.number != kComputationDevices) continue;
    partitions.push_back(UnpackIntegers(Message(field.bytes)[kReplicaDevices].bytes));
    if (partitions.back().size() != partitions.front().size()) {
      Fail(ErrorCode::kInvalidArgument, "the partitions have different numbers of replicas");
    }
  }
  std::vector<int64_t> ids;
  for (size_t replica = 0; !partitions.empty() && replica < partitions[0].size(); ++replica) {
    for (const std::vector<uint64_t>& replicas : partitions) ids.push_back(replicas[replica]);
  }
  return ids;
}

}  // namespace

CompileOptions::CompileOptions(std::string_view serialized) try {
  const Message options(serialized);
  const Message build(options[kBuildOptions].bytes);
  replicas = std::max<int64_t>(build[kReplicas].integer, 1);
  partitions = std::max<int64_t>(build[kPartitions].integer, 1);
  device_assignment = build[kDeviceAssignment].bytes;
  device_ids = DeviceIdsOf(device_assignment);

  for (const Message::Field& field : options.fields()) {
    if (field.number != kOverride) continue;
    const Message entry(field.bytes);
    const std::string name(entry[kKey].bytes);
    overrides[name] = std::string();  // A float, which no option of ours takes.
    const Message choices(entry[kValue].bytes);
    for (const Message::Field& value : choices.fields()) {
      if (value.number == kString) overrides[name] = std::string(value.bytes);
      if (value.number == kBool) overrides[name] = value.integer != 0;
      if (value.number == kInteger) overrides[name] = static_cast<int64_t>(value.integer);
    }
  }
} catch (const Error& error) {
  Fail(error.code(), "damaged compile options: ", error.what());
}

}  // namespace npu::plugin
