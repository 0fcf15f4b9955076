// The event-driven model against a plain one that ticks through every cycle.
#include <algorithm>
#include <random>

#include "simulator/memory/footprint.h"
#include "tests/simulator/machine_testing.h"

namespace npu::testing {
namespace {

constexpr Cycle kUnknown = std::numeric_limits<Cycle>::max();

// One instruction. HBM and SRAM are one range of addresses here, with HBM from kHbmBase up.
constexpr int64_t kHbmBase = 1 << 20;
struct Step {
  Unit unit;
  Span written;
  Span read;
  int64_t elements;
  Opcode meeting = Opcode::kBarrier;  // For the scalar unit.

  Cycle issued = kUnknown;
  Cycle ready = kUnknown;
  Cycle end = kUnknown;
  Cycle done = kUnknown;
  int64_t unmoved = 0;  // In 840ths of a byte.
};

bool Conflict(const Step& a, const Step& b) {
  return a.written.Overlaps(b.written) || a.written.Overlaps(b.read) || a.read.Overlaps(b.written);
}

struct TickingCore {
  // Starts what can start at `now`, and adds the transfers that move data in this cycle.
  void StartEngines(const Target& target, Cycle now, std::vector<Step*>& moving) {
    for (const Unit unit : {Unit::kDmaIn, Unit::kDmaOut, Unit::kVector}) {
      bool is_free = true;
      for (size_t i = 0; i < next; ++i) {
        Step& step = steps[i];
        if (step.unit != unit || step.end <= now) continue;
        const auto blocks = [&](const Step& other) {
          return other.done > now && Conflict(step, other);
        };
        if (step.ready == kUnknown) {
          if (step.issued > now || std::any_of(&steps[0], &step, blocks)) break;
          step.ready = now;
        }
        if (is_free && unit == Unit::kVector && step.end == kUnknown) {
          step.end = now + (step.elements + target.vector_lanes - 1) / target.vector_lanes;
          step.done = step.end + target.vector_latency_cycles;
        }
        if (is_free && unit != Unit::kVector && step.ready + target.hbm_latency_cycles <= now) {
          moving.push_back(&step);
        }
        is_free = false;
      }
    }
  }

  int64_t InFlight(Cycle now) const {
    return std::count_if(steps.begin(), steps.begin() + next, [&](const Step& step) {
      return step.unit != Unit::kScalar && step.done > now;
    });
  }

  // Whether all that it issued before its barrier number `barrier` is done.
  bool HasArrived(size_t barrier, Cycle now) const {
    if (arrives.size() <= barrier) return false;
    const auto arrive = steps.begin() + arrives[barrier];
    return arrive->issued <= now && std::all_of(steps.begin(), arrive, [&](const Step& step) {
             return step.unit == Unit::kScalar || step.done <= now;
           });
  }

  bool IsReleased(const std::vector<Cycle>& releases, Cycle now) const {
    return arrives.empty() || (releases.size() == arrives.size() && releases.back() <= now);
  }

  void Issue(const Target& target, const std::vector<Cycle>& releases, Cycle now) {
    if (awaits && !IsReleased(releases, now)) return;
    awaits = false;
    if (next == steps.size()) return;
    Step& step = steps[next];
    if (step.unit != Unit::kScalar) {
      if (InFlight(now) == target.scalar_scoreboard_entries) return;
    } else if (step.meeting == Opcode::kAwait) {
      awaits = true;
    } else if (step.meeting != Opcode::kHalt) {
      if (!IsReleased(releases, now)) return;
      arrives.push_back(next);
      awaits = step.meeting == Opcode::kBarrier;
    }
    step.issued = now + 1;
    step.unmoved = step.elements * 4 * 840;
    ++next;
  }

  std::vector<Step> steps;
  size_t next = 0;
  std::vector<size_t> arrives;  // The steps at which it has reached barriers.
  bool awaits = false;
};

Cycle Tick(const Target& target, Cycle now, std::vector<TickingCore>& cores) {
  std::vector<Cycle> releases;
  for (;; ++now) {
    const auto all = [&](auto test) { return std::all_of(cores.begin(), cores.end(), test); };
    if (all([&](const TickingCore& core) { return core.HasArrived(releases.size(), now); })) {
      releases.push_back(now + target.barrier_cycles);
    }
    if (all([&](const TickingCore& core) {
          return core.next == core.steps.size() && core.InFlight(now) == 0 &&
                 core.IsReleased(releases, now);
        })) {
      return now;
    }
    std::vector<Step*> moving;
    for (TickingCore& core : cores) core.StartEngines(target, now, moving);
    for (Step* step : moving) {
      step->unmoved -= target.hbm_bytes_per_cycle * 840 / static_cast<int64_t>(moving.size());
      if (step->unmoved <= 0) step->end = step->done = now + 1;
    }
    for (TickingCore& core : cores) core.Issue(target, releases, now);
  }
}

void CompareOnRandomProgram(int seed) {
  std::mt19937 random(seed);
  const auto pick = [&](int min, int max) -> int64_t { return min + random() % (max - min + 1); };
  Target target = Tiny(pick(1, 4));
  target.scalar_scoreboard_entries = pick(1, 12);
  target.hbm_latency_cycles = pick(0, 30);
  target.vector_latency_cycles = pick(0, 16);
  target.hbm_bytes_per_cycle = pick(1, 24);
  target.barrier_cycles = pick(0, 3) * pick(0, 20);
  target.hbm_burst_bytes = 4;
  target.dma_bytes_per_lane = 1024;

  // Each core branches to code of its own, which takes it `core + 2` cycles and then some padding.
  Builder program(target);
  const uint32_t buffer = program.Buffer(Role::kScratch, 4096);
  program.Add(Opcode::kCoreid, {R(0)});
  for (int core = 0; core < target.cores; ++core) {
    program.Add(Opcode::kBeq, {R(0), core, To(Concat(core))});
  }
  std::vector<TickingCore> cores(target.cores);
  const int64_t phases = pick(1, 3);
  for (int core = 0; core < target.cores; ++core) {
    program.Label(Concat(core));
    for (int i = core + 1; i < target.cores; ++i) program.Add(Opcode::kMov, {R(1), 0});
    const auto add_scalar = [&](Opcode opcode) {
      program.Add(opcode);
      cores[core].steps.push_back({Unit::kScalar, {}, {}, 0, opcode});
    };
    const auto add_tiles = [&] {
      for (int64_t count = pick(0, 1) * pick(0, seed % 40 == 0 ? 400 : 30); count > 0; --count) {
        const int64_t n = pick(6, 40);  // No transfer is too small to use a whole share.
        const int64_t a = 4 * pick(0, 400);
        const int64_t b = 4 * pick(0, 400);
        const auto span = [&](int64_t begin) { return Span{begin, begin + 4 * n}; };
        if (const int64_t kind = pick(0, 2); kind == 0) {
          program.Add(Opcode::kLoad, {Sram(a, {n}), InHbm(buffer, b, {n})});
          cores[core].steps.push_back({Unit::kDmaIn, span(a), span(kHbmBase + b), n});
        } else if (kind == 1) {
          program.Add(Opcode::kStore, {InHbm(buffer, a, {n}), Sram(b, {n})});
          cores[core].steps.push_back({Unit::kDmaOut, span(kHbmBase + a), span(b), n});
        } else {
          program.Add(Opcode::kVneg, {Sram(a, {n}), Sram(b, {n})});
          cores[core].steps.push_back({Unit::kVector, span(a), span(b), n});
        }
      }
    };
    for (int phase = 0; phase < phases; ++phase) {
      add_tiles();
      add_scalar(pick(0, 2) == 0 ? Opcode::kBarrier : Opcode::kArrive);
      add_tiles();
      if (pick(0, 2) != 0) add_scalar(Opcode::kAwait);
    }
    add_scalar(Opcode::kHalt);
  }

  const Statistics statistics = Estimate(program.Build());
  CheckCyclesAddUp(statistics);
  const Cycle expected = Tick(target, target.launch_cycles + target.cores + 1, cores);
  CHECK_EQ(Concat("seed ", seed, ": ", statistics.total.cycles),
           Concat("seed ", seed, ": ", expected));
}

TEST(RandomProgramsTakeTheSameCycles) {
  for (int seed = 0; seed < 300; ++seed) CompareOnRandomProgram(seed);
}

}  // namespace
}  // namespace npu::testing
