// Gives libFuzzer's bytes to a session of `npu device`, as a client's calls. Any answer is fine.
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

#include "driver/socket/session.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using npu::driver::socket::Connection;
  static const auto system = [] {
    npu::Target target;
    target.cores = target.chips = target.clock_mhz = 2;
    target.matrix_rows = target.matrix_columns = target.vector_lanes = 8;
    target.hbm_bytes_per_cycle = target.hbm_burst_bytes = 16;
    target.sram_bytes = target.hbm_bytes = 32 << 10;
    return std::make_shared<const npu::driver::System>("", target);
  }();
  // Nobody reads the answers, so a session ends if they fill the socket.
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) != 0) std::abort();
  const Connection client(ends[0]), lane(ends[1]);
  if (write(ends[0], data, size) != static_cast<ssize_t>(size)) std::abort();
  shutdown(ends[0], SHUT_WR);
  npu::driver::socket::Session(system).Serve(lane);
  for (int64_t chip = 0; chip < 2; ++chip) {
    if (system->MemoryStatsOf(chip).bytes_in_use != 0) std::abort();
  }
  return 0;
}
