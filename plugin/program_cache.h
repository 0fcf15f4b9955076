// The programs that the plugin writes itself, loaded once each.
#ifndef PLUGIN_PROGRAM_CACHE_H_
#define PLUGIN_PROGRAM_CACHE_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "driver/system.h"

namespace npu::plugin {

// Reports tell programs apart by identity, so equal binaries must share one.
class ProgramCache {
 public:
  explicit ProgramCache(std::shared_ptr<const driver::System> system)
      : system_(std::move(system)) {}

  std::shared_ptr<const driver::LoadedProgram> Load(const std::string& binary) {
    const std::lock_guard lock(mutex_);
    if (loaded_.size() >= kMaxKept) loaded_.clear();
    std::shared_ptr<const driver::LoadedProgram>& program = loaded_[binary];
    if (!program) {
      program = std::make_shared<const driver::LoadedProgram>(
          system_, std::make_shared<const Program>(LoadProgram(binary)));
    }
    return program;
  }

 private:
  static constexpr size_t kMaxKept = 1024;

  const std::shared_ptr<const driver::System> system_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const driver::LoadedProgram>> loaded_;
};

}  // namespace npu::plugin

#endif  // PLUGIN_PROGRAM_CACHE_H_
