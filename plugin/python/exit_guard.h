// Gets daemon threads out of our code before Python finalizes. From then on a thread that asks for
// the GIL is killed, which aborts the process if there is C++ on its stack.
#ifndef PLUGIN_PYTHON_EXIT_GUARD_H_
#define PLUGIN_PYTHON_EXIT_GUARD_H_

#include <atomic>
#include <list>

namespace npu {

// While one lives, `DismissGuardedThreads` knows of its thread. It needs no GIL.
class ExitGuard {
 public:
  struct Entry {
    unsigned long thread = 0;
    std::atomic<bool> is_dismissed{false};
  };

  ExitGuard();
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard();

  // For native code to poll, since it does not see Python's exceptions.
  bool is_dismissed() const { return entry_->is_dismissed; }

 private:
  std::list<Entry>::iterator entry_;
};

// Raises SystemExit in each guarded thread of Python's, and waits some seconds at most for them to
// leave. A framework's own workers are left to finish. Call it with the GIL, as Python exits.
void DismissGuardedThreads();

// Whether another thread has called `DismissGuardedThreads`.
bool IsAnotherThreadExiting();

}  // namespace npu

#endif  // PLUGIN_PYTHON_EXIT_GUARD_H_
