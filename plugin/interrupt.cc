#include "plugin/interrupt.h"

#include <signal.h>

#include <mutex>

namespace npu::plugin {
namespace {

std::atomic<bool> interrupted{false};
std::mutex mutex;
int open_scopes = 0;
bool installed = false;
struct sigaction previous;

void Handle(int signal, siginfo_t* info, void* context) {
  interrupted.store(true);
  if (previous.sa_flags & SA_SIGINFO) {
    previous.sa_sigaction(signal, info, context);
  } else {
    previous.sa_handler(signal);
  }
}

void Install() {
  interrupted.store(false);
  sigaction(SIGINT, nullptr, &previous);
  installed = previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN;
  if (!installed) return;
  struct sigaction ours = previous;
  ours.sa_flags |= SA_SIGINFO;
  ours.sa_sigaction = Handle;
  sigaction(SIGINT, &ours, nullptr);
}

void Restore() {
  struct sigaction replaced;
  sigaction(SIGINT, &previous, &replaced);
  // The program has set a handler of its own since the launch began.
  if (replaced.sa_sigaction != Handle) sigaction(SIGINT, &replaced, nullptr);
}

}  // namespace

InterruptScope::InterruptScope() {
  const std::lock_guard lock(mutex);
  if (open_scopes++ == 0) Install();
}

InterruptScope::~InterruptScope() {
  const std::lock_guard lock(mutex);
  if (--open_scopes == 0 && installed) Restore();
}

const std::atomic<bool>* InterruptScope::flag() const { return &interrupted; }

}  // namespace npu::plugin
