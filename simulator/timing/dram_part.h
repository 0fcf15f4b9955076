// The geometry of a target's DRAM, and its timings in cycles.
#ifndef SIMULATOR_TIMING_DRAM_PART_H_
#define SIMULATOR_TIMING_DRAM_PART_H_

#include <algorithm>
#include <cstdint>

#include "simulator/memory/dram_load.h"
#include "simulator/timing/rates.h"
#include "visa/native/target_rates.h"

namespace npu::timing {

struct DramPart {
  // Refresh stops a channel and closes its rows. Every time is stretched by that share.
  explicit DramPart(const Target& target)
      : channels(target.hbm_channels),
        banks(target.hbm_channels * target.hbm_ranks * target.hbm_banks),
        rank_rows(target.hbm_channels * target.hbm_banks),
        burst_bytes(target.hbm_burst_bytes),
        row_bursts(target.hbm_row_bytes / target.hbm_burst_bytes),
        queue(target.hbm_queue_bursts),
        bank_queue(target.hbm_bank_queue_bursts) {
    const double stretch = static_cast<double>(target.hbm_refresh_interval_ps) /
                           (target.hbm_refresh_interval_ps - RefreshPicoseconds(target));
    const auto cycles = [&](int64_t picoseconds) {
      return picoseconds * target.clock_mhz * stretch / 1e6;
    };
    burst = channels.value() * burst_bytes.value() * kPartsPerByte * stretch / HbmParts(target);
    activate = cycles(target.hbm_activate_ps);
    row_cycle = cycles(target.hbm_row_cycle_ps);
    open_row = cycles(target.hbm_open_row_ps);
    read_recovery = cycles(target.hbm_read_recovery_ps);
    write_recovery = cycles(target.hbm_write_recovery_ps);
    turnaround = cycles(target.hbm_turnaround_ps);
  }

  int64_t row_bytes() const { return row_bursts.value() * burst_bytes.value(); }

  // How long a bank takes to open a row, move so many of its bursts and close it. It may also wait
  // for the bus between them.
  DramTime Visit(double bursts, bool writes, DramTime waiting = 0) const {
    const DramTime miss = std::max((writes ? write_recovery : read_recovery) + open_row, burst);
    return std::max(row_cycle, (bursts - 1) * burst + waiting + miss);
  }

  int64_t RankOf(int64_t row) const { return rank_rows.Floor(banks.Remainder(row)); }

  // Consecutive rows go round the channels, then the banks of a rank, and then the ranks.
  Divisor channels;
  Divisor banks;  // Of all the channels.
  Divisor rank_rows;
  Divisor burst_bytes, row_bursts;
  int64_t queue, bank_queue;  // In bursts.
  DramTime burst, activate, row_cycle, open_row, read_recovery, write_recovery, turnaround;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_DRAM_PART_H_
