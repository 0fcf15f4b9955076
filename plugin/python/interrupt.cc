#include "plugin/python/interrupt.h"

#include <signal.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "visa/native/error.h"

namespace npu {
namespace {

// A count and not a flag, so that a launch which is slow to stop does not stop later ones.
std::atomic<uint32_t> signals{0};
std::mutex mutex;
int open_scopes = 0;
struct sigaction previous;

void Handle(int signal, siginfo_t* info, void* context) {
  ++signals;
  if (previous.sa_flags & SA_SIGINFO) {
    previous.sa_sigaction(signal, info, context);
  } else {
    previous.sa_handler(signal);
  }
}

// The program may set a handler of its own at any time, as notebooks do around each cell.
struct sigaction CurrentAction() {
  struct sigaction action;
  sigaction(SIGINT, nullptr, &action);
  return action;
}

}  // namespace

InterruptScope::InterruptScope() : signals_before_(signals) {
  const std::lock_guard lock(mutex);
  ++open_scopes;
  struct sigaction action = CurrentAction();
  if (action.sa_sigaction == Handle) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
  previous = action;
  action.sa_flags |= SA_SIGINFO;
  action.sa_sigaction = Handle;
  sigaction(SIGINT, &action, nullptr);
}

InterruptScope::~InterruptScope() {
  const std::lock_guard lock(mutex);
  if (--open_scopes == 0 && CurrentAction().sa_sigaction == Handle) {
    sigaction(SIGINT, &previous, nullptr);
  }
}

bool InterruptScope::has_fired() const { return signals != signals_before_; }

void InterruptScope::Check(std::string_view program_name) const {
  if (has_fired() || is_dismissed()) {
    Fail(ErrorCode::kCancelled, "the launch of '", program_name, "' was interrupted");
  }
}

void AwaitInterruptedLaunches() {
  if (signals == 0) return;
  const auto are_all_closed = [] {
    const std::lock_guard lock(mutex);
    return open_scopes == 0;
  };
  constexpr auto kPause = std::chrono::milliseconds(100);
  for (int pauses = 0; pauses < 30 && !are_all_closed(); ++pauses) {
    std::this_thread::sleep_for(kPause);
  }
  std::this_thread::sleep_for(kPause);  // The last one has yet to leave its framework's C++.
}

}  // namespace npu
