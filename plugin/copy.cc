#include "plugin/copy.h"

#include <string>
#include <utility>
#include <vector>

#include "plugin/copy_programs.h"
#include "plugin/device.h"
#include "plugin/recording.h"
#include "visa/native/target_rates.h"

namespace npu::plugin {
namespace {

using driver::ChipLaunch;

void PutOverLinks(const PJRT_Buffer::Storage& source, const PJRT_Device& from,
                  const PJRT_Buffer::Storage& copy, const PJRT_Device& to) {
  const auto program =
      from.copies->Load(RemoteCopyProgram(from.target, source->size(), from.id, to.id));
  // The other chips only pass the bytes on, so they need no buffer.
  std::vector<ChipLaunch> chips;
  for (int64_t chip = 0; chip < from.target.chips; ++chip) chips.push_back({chip, {nullptr}, {}});
  chips[from.id].inputs = {source};
  chips[to.id].inputs = {copy};
  if (!HasHostLink(from.target)) {
    LaunchAndRecord(*program, chips);
    return;
  }
  chips.front().options.wants_statistics = true;
  const Cycle cycles = program->Launch(chips).statistics.total.cycles;
  Recording::AddToAll(
      {Transfer::Route::kBetweenChips, source->size(), cycles, from.target.clock_mhz});
}

}  // namespace

void RecordCrossing(const Target& target, Space from, Space to, int64_t bytes) {
  if ((from == Space::kHost) == (to == Space::kHost) || bytes == 0) return;
  const Cycle cycles = HasHostLink(target) ? target.host_latency_cycles +
                                                 CeilDiv(bytes * kPartsPerByte, HostParts(target))
                                           : 0;
  const auto route = to == Space::kHost ? Transfer::Route::kToHost : Transfer::Route::kFromHost;
  Recording::AddToAll({route, bytes, cycles, target.clock_mhz});
}

PJRT_Buffer::Storage CopyWithin(const PJRT_Buffer::Storage& source, const PJRT_Device& device,
                                Space space, bool recorded) {
  const int64_t bytes = source->size();
  if (bytes == 0) return device.Allocate(0, space);
  if (source->space() == Space::kHost || space == Space::kHost) {
    PJRT_Buffer::Storage copy = device.Allocate(bytes, space);
    copy->Fill([&](std::byte* data) { source->Read(0, data, bytes); });
    if (recorded) RecordCrossing(device.target, source->space(), space, bytes);
    return copy;
  }
  const auto program =
      device.copies->Load(LocalCopyProgram(device.target, bytes, source->space(), space));
  std::vector<ChipLaunch> chips = {{device.id, {source}, {}}};
  return (recorded ? LaunchAndRecord(*program, chips) : program->Launch(chips).outputs).front();
}

PJRT_Buffer::Storage Copy(const PJRT_Buffer::Storage& source, const PJRT_Device& from,
                          const PJRT_Device& to, Space space) {
  const bool is_with_host = source->space() == Space::kHost || space == Space::kHost;
  if (&from == &to || source->size() == 0 || is_with_host) return CopyWithin(source, to, space);
  // Every chip runs one binary, so the array has one memory at both ends of the links.
  if (source->space() != Space::kHbm)
    return Copy(CopyWithin(source, from, Space::kHbm), from, to, space);
  const PJRT_Buffer::Storage copy = to.Allocate(source->size(), Space::kHbm);
  PutOverLinks(source, from, copy, to);
  return space == Space::kHbm ? copy : CopyWithin(copy, to, space);
}

}  // namespace npu::plugin
