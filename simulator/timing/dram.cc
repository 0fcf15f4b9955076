#include "simulator/timing/dram.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace npu::timing {
namespace {

// No launch has so many cycles, nor any transfer so many bytes, and a Bandwidth can count them.
int64_t WholeCount(double count) {
  return static_cast<int64_t>(std::ceil(std::clamp(count, 0.0, 0x1p49)));
}

}  // namespace

// A transfer's uses of the resources of one kind.
struct Dram::Uses {
  // Adds one that needs `extra` more time than it would on an idle memory.
  void Take(DramTime& free, DramLoad::Use use, DramTime extra) {
    const DramTime busy = use.busy + extra;
    const DramTime own = begin + std::max(use.end + std::min(extra, 0.0), busy);
    free = std::max(free + busy, own);
    longest = std::max(longest, busy);
    alone = std::max(alone, own);
    shared = std::max(shared, free);
  }

  const DramTime begin;
  DramTime longest = 0;
  DramTime alone = 0;   // When the last would end, but for other transfers.
  DramTime shared = 0;  // When it does.
};

Dram::Dram(const Target& target)
    : part_(target),
      bytes_per_cycle_(static_cast<double>(HbmParts(target)) / kPartsPerByte),
      channels_(part_.channels.value()),
      banks_(part_.banks.value()) {}

Dram::Charge Dram::Serve(const DramAccess& access, Cycle now, DramTime& entered) {
  const DramLoad& load = *access.load;
  const DramTime begin = entered, held = HeldUp(access, begin);
  Uses banks{begin}, activates{begin}, buses{begin};
  TakeBanks(access, banks);
  const DramTime work = TakeChannels(access, held, activates, buses) + load.blocked;

  const auto before = [&](DramTime Uses::* end, const DramLoad::ByResource& lead) {
    return std::max(
        {buses.*end - lead.bus, activates.*end - lead.activates, banks.*end - lead.bank});
  };
  const DramTime alone = before(&Uses::alone, load.moved), end = before(&Uses::shared, load.moved);
  entered = std::max(begin + held + load.entered, before(&Uses::shared, load.queued));

  // One that meets another can wait its own time for it, and delay it by as much.
  const DramTime own = std::max({alone - begin, banks.longest, activates.longest});
  charged_until_ = std::max<DramTime>(charged_until_, now);
  const DramTime charged =
      std::max(work, end > alone ? std::min(end - charged_until_, 2 * own) : 0);
  charged_until_ += charged;

  // Any transfer may take as long as one row does, however little the memory has to do.
  const DramTime idle_until = std::max(busy_until_, begin);
  busy_until_ = std::max(idle_until + work, end - part_.row_bursts.value() * part_.burst);
  return {WholeCount(charged * bytes_per_cycle_), WholeCount(alone - now),
          busy_until_ - idle_until};
}

// How long its requests wait at queues that are still full of those of earlier transfers.
DramTime Dram::HeldUp(const DramAccess& access, DramTime begin) {
  DramTime held = 0;
  for (const DramLoad::Channel& each : access.load->channels) {
    const DramTime room = ChannelOf(each.row + access.shift).bus - access.load->queued.bus;
    held = std::max(held, room - (begin + each.needed));
  }
  return held;
}

void Dram::TakeBanks(const DramAccess& access, Uses& banks) {
  for (const DramLoad::Bank& each : access.load->banks) {
    const int64_t row = each.first_row + access.shift;
    Bank& bank = banks_[part_.banks.Remainder(row)];
    const bool is_open = std::exchange(bank.row, each.last_row + access.shift) == row;
    if (is_open) ++ChannelOf(row).hits;
    banks.Take(bank.free, each.use, is_open ? -each.opening : 0);
  }
}

// Returns the time that it takes from the mean channel.
DramTime Dram::TakeChannels(const DramAccess& access, DramTime held, Uses& activates, Uses& buses) {
  const bool writes = access.load->writes;
  DramTime work = 0;
  for (const DramLoad::Channel& each : access.load->channels) {
    Channel& channel = ChannelOf(each.row + access.shift);
    const DramTime saved = std::exchange(channel.hits, 0) * part_.activate;
    const DramTime moving = each.bus.busy, opening = each.activates.busy - saved;
    const DramTime busy = std::max(moving, opening);

    // While both directions wait, the channel serves a queueful of each in turn. The bus must turn,
    // and neither direction can use the time that the other leaves it idle.
    const double mixed = std::clamp((channel.direction[!writes] - buses.begin) / busy, 0.0, 1.0);
    const DramTime turning = moving / (part_.queue * part_.burst) * part_.turnaround / 2;
    if (mixed > 0) {
      channel.bus = std::max(channel.bus, buses.begin + mixed * held + each.bus.end - moving);
    }
    activates.Take(channel.activates, each.activates, mixed * (busy + turning - opening) - saved);
    buses.Take(channel.bus, each.bus, mixed * (busy + turning - moving));
    channel.direction[writes] = std::max(channel.bus, channel.activates);
    work += busy + mixed * turning;
  }
  return work / part_.channels.value();
}

}  // namespace npu::timing
