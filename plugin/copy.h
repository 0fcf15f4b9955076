// Copies between buffers. One among the chips' own memories is a launch of a program named "copy".
#ifndef PLUGIN_COPY_H_
#define PLUGIN_COPY_H_

#include <pjrt_c_api.h>

#include <cstdint>

#include "plugin/buffer.h"

namespace npu::plugin {

// Records a transfer, if exactly one end is the host's memory.
void RecordCrossing(const Target& target, Space from, Space to, int64_t bytes);

// On one chip. One that runs beside the same copy on another chip is not `recorded`.
PJRT_Buffer::Storage CopyWithin(const PJRT_Buffer::Storage& source, const PJRT_Device& device,
                                Space space, bool recorded = true);

// Over the links, if the devices differ. They belong to one client.
PJRT_Buffer::Storage Copy(const PJRT_Buffer::Storage& source, const PJRT_Device& from,
                          const PJRT_Device& to, Space space);

}  // namespace npu::plugin

#endif  // PLUGIN_COPY_H_
