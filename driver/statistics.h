// What a launch cost. docs/timing.md defines every figure.
#ifndef DRIVER_STATISTICS_H_
#define DRIVER_STATISTICS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

namespace npu {

struct Program;

using Cycle = int64_t;
inline constexpr Cycle kNever = std::numeric_limits<Cycle>::max();

// A core's engines, indexed by `Unit`. The last units, links and preloads, have no figures here.
inline constexpr int kEngineCount = 5;
template <typename T>
using ByEngine = std::array<T, kEngineCount>;

// Why an engine that had work did not do it.
enum class Stall : uint8_t {
  kOnDmaIn,  // For the first four: an earlier, overlapping instruction of that engine.
  kOnDmaOut,
  kOnMatrix,
  kOnVector,
  kScoreboardFull,
  kHbmLatency,
  kHbmBandwidth,
  kPipeline,
  kBarrier,
  kLink,
  kL2Latency,
  kL2Bandwidth,
  kNocLatency,
  kNocBandwidth,
  kMulticast,
  kPreload,
  kHostLatency,
  kHostBandwidth,
};
inline constexpr std::array kStallNames = {
    "dma_in",        "dma_out",       "matrix",    "vector",  "scoreboard",   "hbm_latency",
    "hbm_bandwidth", "pipeline",      "barrier",   "link",    "l2_latency",   "l2_bandwidth",
    "noc_latency",   "noc_bandwidth", "multicast", "preload", "host_latency", "host_bandwidth"};

// The three sum to the launch's cycles.
struct EngineCycles {
  Cycle busy = 0;
  std::array<Cycle, kStallNames.size()> stalled = {};
  Cycle idle = 0;
};

// What is charged to a launch, a kernel or a source.
struct Work {
  Cycle cycles = 0;
  int64_t instructions = 0;  // Tile instructions, on all cores.
  int64_t macs = 0;          // Of matmul and rdot.
  int64_t padded_macs = 0;   // What those engines could have done in the time that they took.
  int64_t vector_elements = 0;
  int64_t hbm_read_bytes = 0;  // In whole bursts.
  int64_t hbm_written_bytes = 0;
  int64_t l2_read_bytes = 0;
  int64_t l2_written_bytes = 0;
  int64_t noc_bytes = 0;   // Each once for every link that it crosses.
  int64_t host_bytes = 0;  // To and from buffers in the host's memory.

  Work& operator+=(const Work& other) {
    cycles += other.cycles;
    instructions += other.instructions;
    macs += other.macs;
    padded_macs += other.padded_macs;
    vector_elements += other.vector_elements;
    hbm_read_bytes += other.hbm_read_bytes;
    hbm_written_bytes += other.hbm_written_bytes;
    l2_read_bytes += other.l2_read_bytes;
    l2_written_bytes += other.l2_written_bytes;
    noc_bytes += other.noc_bytes;
    host_bytes += other.host_bytes;
    return *this;
  }
};

// The work of the instructions that one kernel has from one source.
struct Site {
  int kernel = 0;
  int source = 0;
  Work work;
};

// What one kernel moved to and from one buffer in HBM, in whole bursts.
struct KernelTraffic {
  int64_t kernel = 0;
  int64_t buffer = 0;
  int64_t read = 0;
  int64_t written = 0;
  int64_t reach = 0;  // The bytes that its reads lie within, if the buffer is writable.
};

// How a kernel's work lay across the cores.
struct KernelSpread {
  int64_t cores = 0;          // Those that ran a tile instruction of it.
  ByEngine<Cycle> busy = {};  // Summed over them.
  Cycle busiest_link = 0;     // Of the network on the chip.
  Cycle dram_busy = 0;        // How long its transfers take a DRAM that has structure.
};

// All the executions of one `send` or `recv`.
struct HostTransfer {
  int instruction = 0;
  int64_t channel = 0;
  int64_t count = 0;
  int64_t bytes = 0;
};

// What a timing-only launch took for granted at one instruction.
struct Assumption {
  enum class Kind : uint8_t { kOffset, kIndices, kBranch, kValue };
  Kind kind{};
  int instruction = 0;
  int64_t count = 0;
};

struct TraceEvent {
  int core = 0;
  int instruction = 0;
  Cycle issued = 0;
  Cycle start = 0;  // Its engine was occupied from `start` to `end`.
  Cycle end = 0;
  Cycle done = 0;  // Its result was ready.
};

// All that crossed one link, in the direction that leads away from `chip`.
struct LinkWork {
  int64_t chip = 0;
  int64_t link = 0;
  int64_t bytes = 0;
  Cycle busy = 0;
};

struct LinkEvent {
  int chip = 0;
  int link = 0;
  int instruction = 0;
  Cycle start = 0;
  Cycle end = 0;
};

// All that crossed one link of the network on the chip.
struct NocLinkWork {
  int64_t from = 0;  // A place in the mesh, which is numbered as its core is.
  int64_t to = 0;
  int64_t bytes = 0;
  Cycle busy = 0;
};

// A transfer on the link that it left last.
struct NocEvent {
  int from = 0;
  int to = 0;
  int instruction = 0;
  Cycle start = 0;
  Cycle end = 0;
  int chip = 0;
};

// Neighbouring instructions of one engine, which occupied it for some of these cycles.
struct BusyInterval {
  Cycle start = 0;
  Cycle end = 0;
  Cycle occupied = 0;
  uint32_t kernel = 0;  // That of the first.
};

// What takes energy, beyond that which `Work` counts.
struct Activity {
  std::array<int64_t, 3> matrix_macs = {};  // With operands of 8, 16 and 32 bits.
  int64_t sram_bytes = 0;                   // Read and written.

  Activity& operator+=(const Activity& other) {
    for (size_t i = 0; i < matrix_macs.size(); ++i) matrix_macs[i] += other.matrix_macs[i];
    sram_bytes += other.sram_bytes;
    return *this;
  }
};

// Of a launch on several chips, these are the figures of the one that ends last. The links and the
// traces cover all, and there the cores are numbered on from one chip to the next.
struct Statistics {
  std::shared_ptr<const Program> program;  // Gives the indices below their names.
  bool timing_only = false;
  Work total;
  Cycle launch_cycles = 0;  // The part of `total` that belongs to no site.
  std::vector<Site> sites;
  std::vector<std::array<EngineCycles, kEngineCount>> cores;
  int64_t sram_peak_bytes = 0;  // The highest address that any core touched.
  int64_t hbm_peak_bytes = 0;   // The launch's arguments, results, constants and scratch.
  int64_t l2_peak_bytes = 0;    // Likewise, of those in L2.
  int64_t host_peak_bytes = 0;  // And of those in the host's memory.
  int64_t hbm_least_bytes = 0;  // Its traffic, with no scratch and nothing moved twice.
  Activity activity;
  std::vector<ByEngine<Cycle>> kernel_busy;  // By kernel: the most that any core's engine did.
  std::vector<KernelSpread> kernel_spread;   // By kernel.
  std::vector<int64_t> kernel_runs;          // By kernel: how often core 0 came to its start.
  std::vector<KernelTraffic> kernel_traffic;
  std::vector<ByEngine<std::vector<BusyInterval>>> timeline;  // Of the first few cores.
  std::vector<LinkWork> links;                                // Those that carried data.
  std::vector<LinkEvent> link_trace;
  std::vector<NocLinkWork> noc_links;
  std::vector<NocEvent> noc_trace;
  std::vector<HostTransfer> host_transfers;
  std::vector<Assumption> assumptions;
  std::vector<TraceEvent> trace;     // By starting cycle.
  int64_t dropped_events = 0;        // Those that came after the trace was full.
  std::vector<std::string> lacking;  // The tables of counters that the driver does not have.
};

}  // namespace npu

#endif  // DRIVER_STATISTICS_H_
