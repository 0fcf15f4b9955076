#include "plugin/python/exit_guard.h"

#include <pybind11/pybind11.h>

#include <chrono>
#include <mutex>
#include <thread>

namespace npu {
namespace {

constexpr auto kPause = std::chrono::milliseconds(100);
// A thread may be blocked for good in the user's own function, where it does no harm.
constexpr int kMaxPauses = 100;

std::mutex mutex;
// Never destroyed, since a framework's threads outlive static objects.
auto& entries = *new std::list<ExitGuard::Entry>;
std::atomic<unsigned long> exiting_thread{0};

// Returns whether there are any. In a forked child, Python no longer knows the parent's threads.
bool AskThreadsToLeave() {
  const std::lock_guard lock(mutex);
  bool any = false;
  for (ExitGuard::Entry& entry : entries) {
    if (PyThreadState_SetAsyncExc(entry.thread, PyExc_SystemExit) == 0) continue;
    entry.is_dismissed = true;
    any = true;
  }
  return any;
}

}  // namespace

ExitGuard::ExitGuard() {
  const std::lock_guard lock(mutex);
  entry_ = entries.emplace(entries.end());
  entry_->thread = PyThread_get_thread_ident();
}

ExitGuard::~ExitGuard() {
  const std::lock_guard lock(mutex);
  entries.erase(entry_);
}

void DismissGuardedThreads() {
  exiting_thread = PyThread_get_thread_ident();
  for (int pauses = 0; pauses < kMaxPauses && AskThreadsToLeave(); ++pauses) {
    const pybind11::gil_scoped_release no_gil;
    std::this_thread::sleep_for(kPause);
  }
}

bool IsAnotherThreadExiting() {
  return exiting_thread != 0 && exiting_thread != PyThread_get_thread_ident();
}

}  // namespace npu
