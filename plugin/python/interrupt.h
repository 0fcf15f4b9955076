// Lets Ctrl-C or the end of the program stop a launch, on any thread and without the GIL.
#ifndef PLUGIN_PYTHON_INTERRUPT_H_
#define PLUGIN_PYTHON_INTERRUPT_H_

#include <cstdint>
#include <string_view>

#include "plugin/python/exit_guard.h"

namespace npu {

// While any of these lives, SIGINT is noted and then goes on to the process's own handler, which is
// how Python comes to raise KeyboardInterrupt. With no such handler it does nothing.
class InterruptScope {
 public:
  InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  // Whether a signal has come since this scope began.
  bool has_fired() const;
  // Whether Python is exiting, and waits for this thread to leave.
  bool is_dismissed() const { return exit_guard_.is_dismissed(); }
  // In either case, throws kCancelled.
  void Check(std::string_view program_name) const;

 private:
  const uint32_t signals_before_;
  const ExitGuard exit_guard_;
};

// Waits, for a few seconds at most, until the launches that Ctrl-C ended are back in their callers.
void AwaitInterruptedLaunches();

}  // namespace npu

#endif  // PLUGIN_PYTHON_INTERRUPT_H_
