#include "simulator/meeting.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

namespace npu {
namespace {

bool AreSame(const Scalar& a, const Scalar& b) {
  return a.immediate == b.immediate && a.reg == b.reg;
}

template <typename List, typename Same>
bool AllSame(const List& a, const List& b, Same same) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), same);
}

// But for names and source lines.
bool DoTheSame(const Program& a, const Program& b) {
  const auto same_buffer = [](const BufferSpec& x, const BufferSpec& y) {
    return x.role == y.role && x.bytes == y.bytes && x.data == y.data && x.alias == y.alias &&
           x.space == y.space && x.donated == y.donated;
  };
  const auto same_operand = [](const Operand& x, const Operand& y) {
    return x.form == y.form && x.dtype == y.dtype && x.buffer == y.buffer &&
           AreSame(x.value, y.value) && AllSame(x.axes, y.axes, AreSame);
  };
  const auto same_instruction = [&](const Instruction& x, const Instruction& y) {
    const auto same_place = [&](const Operand* p, const Operand* q) {
      return !p || p - a.operands.data() == q - b.operands.data();
    };
    return x.opcode == y.opcode && x.kernel == y.kernel &&
           AllSame(x.operands, y.operands, same_place);
  };
  return a.target.chips == b.target.chips && AllSame(a.buffers, b.buffers, same_buffer) &&
         AllSame(a.operands, b.operands, same_operand) &&
         AllSame(a.instructions, b.instructions, same_instruction);
}

std::exception_ptr Failure(ErrorCode code, const std::string& message) {
  return std::make_exception_ptr(Error(code, message));
}

}  // namespace

struct Meeting::Round {
  const Program* program;  // The first to come waits for as long as this is read.
  std::map<int64_t, ChipLaunch> chips = {};
  std::atomic<bool> is_cancelled = false;
  bool has_ended = false;
  std::exception_ptr failure = nullptr;
  Statistics statistics = {};
};

Statistics Meeting::Launch(const Executable& executable, const std::vector<int64_t>& numbers,
                           const std::vector<ChipLaunch>& chips) {
  const Program& program = executable.program();
  std::unique_lock lock(mutex_);
  if (!gathering_) gathering_.reset(new Round{&program});
  const std::shared_ptr<Round> round = gathering_;
  Join(executable, numbers, chips);
  if (!round->has_ended && static_cast<int64_t>(round->chips.size()) == program.target.chips) {
    gathering_.reset();
    lock.unlock();
    Run(*round, executable, chips.front().options);
    lock.lock();
  }
  Await(*round, chips.front().options, lock);
  if (round->failure) std::rethrow_exception(round->failure);
  Statistics statistics = round->statistics;
  statistics.program = executable.shared_program();
  // Another's binary may list its sources differently.
  for (Site& site : statistics.sites) {
    if (static_cast<size_t>(site.source) >= program.sources.size()) site.source = 0;
  }
  return statistics;
}

void Meeting::Join(const Executable& executable, const std::vector<int64_t>& numbers,
                   const std::vector<ChipLaunch>& chips) {
  const Program& program = executable.program();
  Round& round = *gathering_;
  if (!retired_.empty() && retired_.begin()->first < program.target.chips) {
    return End(round, Failure(ErrorCode::kFailedPrecondition, retired_.begin()->second));
  }
  if (!DoTheSame(*round.program, program)) {
    const std::string message =
        Concat("chip ", numbers.front(), " and chip ", round.chips.begin()->first,
               " launch different programs that communicate, and chips must run the same one; "
               "keep work that only some replicas do in launches of its own");
    return End(round, Failure(ErrorCode::kFailedPrecondition, message));
  }
  for (size_t i = 0; i < chips.size(); ++i) {
    if (numbers[i] >= program.target.chips || !round.chips.emplace(numbers[i], chips[i]).second) {
      const std::string message = Concat("chip ", numbers[i], " cannot join the launch of '",
                                         program.name, "': it is in it already, or no part of it");
      return End(round, Failure(ErrorCode::kInvalidArgument, message));
    }
  }
}

void Meeting::Run(Round& round, const Executable& executable, const LaunchOptions& own) {
  std::exception_ptr failure;
  try {
    LaunchOptions options = own;
    options.send = nullptr;
    options.recv = nullptr;
    options.poll = [&] {
      if (round.is_cancelled) Fail(ErrorCode::kCancelled, "another process cancelled the launch");
      own.poll();
    };
    for (const auto& [number, chip] : round.chips) {
      options.trace_events = std::max(options.trace_events, chip.options.trace_events);
      options.timeline |= chip.options.timeline;
    }
    std::vector<ChipLaunch> chips;
    for (auto& [number, chip] : round.chips) chips.emplace_back(chip).options = options;
    round.statistics = LaunchTogether(executable, chips).statistics;
  } catch (...) {
    failure = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  End(round, failure);
}

void Meeting::Await(Round& round, const LaunchOptions& options,
                    std::unique_lock<std::mutex>& lock) {
  while (!changed_.wait_for(lock, std::chrono::milliseconds(20), [&] { return round.has_ended; })) {
    lock.unlock();
    try {
      if (!round.is_cancelled) options.poll();
    } catch (const Error&) {
      round.is_cancelled = true;
    }
    lock.lock();
    if (round.is_cancelled && gathering_.get() == &round) {
      End(round, Failure(ErrorCode::kCancelled, "a process cancelled the launch before it began"));
    }
  }
}

void Meeting::End(Round& round, std::exception_ptr failure) {
  round.has_ended = true;
  round.failure = std::move(failure);
  round.chips.clear();
  if (gathering_.get() == &round) gathering_.reset();
  changed_.notify_all();
}

void Meeting::Retire(int64_t chip, std::string message) {
  const std::lock_guard lock(mutex_);
  if (gathering_ && chip < gathering_->program->target.chips) {
    End(*gathering_, Failure(ErrorCode::kFailedPrecondition, message));
  }
  retired_.emplace(chip, std::move(message));
}

}  // namespace npu
