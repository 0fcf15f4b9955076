// A link instruction, on its way from a core to the network.
#ifndef SIMULATOR_LINKS_COMMAND_H_
#define SIMULATOR_LINKS_COMMAND_H_

#include <cstdint>
#include <memory>

#include "simulator/operation.h"
#include "simulator/timing/rates.h"

namespace npu::links {

inline constexpr int64_t kCounterCount = 1 << 20;

// What a put copies. Both tiles have their data, if any, on the chip that sends.
struct Payload {
  Tile dst, src;
  Place dst_place, src_place;
  int64_t bytes;
  int64_t read_bytes, written_bytes;  // In whole bursts.
};

// Only the fields that the instruction has are set.
struct Command {
  // Throws if a chip, a link, a counter or a count is out of range for chip `own`.
  static Command Of(const Operation& operation, uint32_t instruction, int own, const Target& target,
                    const timing::Rates& rates);

  Opcode opcode{};
  uint32_t instruction = 0;
  int chip = 0;
  int link = 0;
  int64_t counter = 0;
  int64_t count = 0;
  std::unique_ptr<Payload> payload;
};

}  // namespace npu::links

#endif  // SIMULATOR_LINKS_COMMAND_H_
