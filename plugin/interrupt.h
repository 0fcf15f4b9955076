// Lets Ctrl-C end a launch.
#ifndef PLUGIN_INTERRUPT_H_
#define PLUGIN_INTERRUPT_H_

#include <atomic>

namespace npu::plugin {

// While any of these lives, SIGINT sets the flag and then goes on to the process's own handler,
// which is how Python comes to raise KeyboardInterrupt. With no such handler it does nothing.
class InterruptScope {
 public:
  InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  const std::atomic<bool>* flag() const;
};

}  // namespace npu::plugin

#endif  // PLUGIN_INTERRUPT_H_
