// What libnpu's own drivers share: errors and targets, in the C interface's forms.
#ifndef DRIVER_IMPLEMENTING_H_
#define DRIVER_IMPLEMENTING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "driver/npu_driver.h"
#include "visa/native/target_keys.h"

namespace npu::driver {

const char* LastError();
// Keeps the message of the exception being handled, and gives its code.
int NoteError() noexcept;

// The entry point whose body throws.
template <auto Body, typename... Args>
int Entry(Args... args) noexcept {
  try {
    Body(args...);
    return NPU_OK;
  } catch (...) {
    return NoteError();
  }
}

// Owns what an NpuTarget points at.
class TargetView {
 public:
  TargetView(std::string name, TargetKeys keys);
  TargetView(const TargetView&) = delete;
  TargetView& operator=(const TargetView&) = delete;

  const NpuTarget* get() const { return &view_; }

 private:
  std::string name_;
  TargetKeys keys_;
  std::vector<const char*> names_;
  std::vector<int64_t> values_;
  NpuTarget view_;
};

Target TargetOf(const NpuTarget& view);

}  // namespace npu::driver

#endif  // DRIVER_IMPLEMENTING_H_
