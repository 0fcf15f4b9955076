// PJRT_Buffer: an array in one of a chip's memories.
#ifndef PLUGIN_BUFFER_H_
#define PLUGIN_BUFFER_H_

#include <pjrt_c_api.h>

#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "driver/system.h"
#include "plugin/array_type.h"

// Thread-safe. Whoever reads the bytes shares their ownership, so deleting never pulls them away.
struct PJRT_Buffer {
 public:
  using Storage = std::shared_ptr<npu::driver::Buffer>;

  PJRT_Buffer(PJRT_Device* device, npu::plugin::ArrayType type, Storage storage);
  // A result of a launch that was interrupted.
  PJRT_Buffer(PJRT_Device* device, npu::plugin::ArrayType type, npu::Space space,
              std::exception_ptr failure);

  // Throws if the buffer was deleted, or has a failure in place of contents.
  Storage Share() const;

  void Delete();
  bool is_deleted() const;

  // Keeps the bytes where they are, even if the buffer is deleted, for a holder of their address.
  void Pin();
  void Unpin();

  PJRT_Device* const device;
  const npu::plugin::ArrayType type;
  const npu::Space space;
  const std::exception_ptr failure;

 private:
  void CheckUsable() const;

  mutable std::mutex mutex_;
  Storage storage_;
  bool deleted_ = false;
  std::vector<Storage> pins_;
};

namespace npu::plugin {

void BindBuffer(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_BUFFER_H_
