#include "driver/implementing.h"

#include <new>
#include <utility>

#include "visa/native/error.h"

namespace npu::driver {
namespace {

thread_local std::string last_error;

int Note(ErrorCode code, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return static_cast<int>(code);
}

}  // namespace

const char* LastError() { return last_error.c_str(); }

int NoteError() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return Note(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return Note(ErrorCode::kResourceExhausted, "the host is out of memory");
  } catch (const std::exception& error) {
    return Note(ErrorCode::kInternal, error.what());
  }
}

TargetView::TargetView(std::string name, TargetKeys keys)
    : name_(std::move(name)), keys_(std::move(keys)) {
  for (const auto& [key, value] : keys_) {
    names_.push_back(key.c_str());
    values_.push_back(value);
  }
  view_ = {sizeof(NpuTarget), name_.c_str(), names_.size(), names_.data(), values_.data()};
}

Target TargetOf(const NpuTarget& view) {
  TargetKeys keys;
  for (size_t i = 0; i < view.key_count; ++i) keys[view.keys[i]] = view.values[i];
  return npu::TargetOf(view.name, keys);
}

}  // namespace npu::driver
