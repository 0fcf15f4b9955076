// A link instruction, on its way from a core to the network.
#ifndef SIMULATOR_LINKS_COMMAND_H_
#define SIMULATOR_LINKS_COMMAND_H_

#include <cstdint>
#include <memory>

#include "simulator/memory/dram_load.h"
#include "simulator/operations/operation.h"
#include "visa/native/topology.h"

namespace npu::links {

// Both have their data on the chip that sends.
struct Tiles {
  Tile dst, src;
  Place src_place;
};

// What a put copies.
struct Payload {
  int64_t bytes = 0;
  int64_t read_bytes = 0;  // This and the next are in whole bursts.
  int64_t written_bytes = 0;
  DramAccess read_in_dram, written_in_dram;
  uint32_t src_buffer = 0;
  Place dst = {};
  std::unique_ptr<Tiles> tiles;  // Null if the launch computes no values.
};

// Only the fields that the instruction has are set.
struct Command {
  // Throws if a chip, a link, a counter or a count is out of range. Leaves the payload empty.
  static Command Of(const Operation& operation, uint32_t instruction, const Target& target,
                    const Topology& topology, int sender);

  Opcode opcode{};
  uint32_t instruction = 0;
  int chip = 0;
  int link = 0;
  int counter = 0;
  int64_t count = 0;
  Payload payload;
};

}  // namespace npu::links

#endif  // SIMULATOR_LINKS_COMMAND_H_
