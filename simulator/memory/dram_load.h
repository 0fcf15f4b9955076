// What one transfer asks of DRAM's channels and banks. docs/dram.md describes the model.
#ifndef SIMULATOR_MEMORY_DRAM_LOAD_H_
#define SIMULATOR_MEMORY_DRAM_LOAD_H_

#include <cstdint>
#include <memory>
#include <vector>

namespace npu {

// In cycles of the cores, of which a burst may take a small part.
using DramTime = double;

// Times count from the transfer's first request, on a memory that is idle and has no row open. Rows
// are numbered through the whole memory, and a channel or a bank goes by any row of its own.
struct DramLoad {
  // Of something that serves one request at a time.
  struct Use {
    DramTime busy = 0;
    DramTime end = 0;
  };

  struct Channel {
    int64_t row;
    Use bus;
    Use activates;
    DramTime needed;  // When its requests need the bus, if none is to wait for it.
  };

  struct Bank {
    int64_t first_row;
    int64_t last_row;
    Use use;           // It ends when the bank could serve another row.
    DramTime opening;  // The part of that which is saved if the first row is open.
  };

  // A time for each kind of thing that a request waits for.
  struct ByResource {
    DramTime bus;
    DramTime activates;
    DramTime bank;
  };

  std::vector<Channel> channels;
  std::vector<Bank> banks;
  bool writes = false;
  DramTime entered = 0;  // When its last request has found room in a queue.
  // How long before its use of each ends the last request finds room, and the last burst has moved.
  ByResource queued = {};
  ByResource moved = {};
  // For how long a full queue kept its requests from channels and banks that were idle.
  DramTime blocked = 0;
};

// A load, moved by some rows. That only rotates the channels and the banks.
struct DramAccess {
  std::shared_ptr<const DramLoad> load;  // Null unless the memory is DRAM with structure.
  int64_t shift = 0;
};

}  // namespace npu

#endif  // SIMULATOR_MEMORY_DRAM_LOAD_H_
