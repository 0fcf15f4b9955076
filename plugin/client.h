// PJRT_Client: the chips of one target, as one framework sees them.
#ifndef PLUGIN_CLIENT_H_
#define PLUGIN_CLIENT_H_

#include <pjrt_c_api.h>

#include <cstdint>
#include <deque>
#include <vector>

#include "plugin/device.h"
#include "plugin/topology.h"

// There is no global client: each framework in a process creates its own.
struct PJRT_Client {
  PJRT_Client(const PJRT_NamedValue* options, size_t count);

  const PJRT_TopologyDescription topology;
  std::vector<PJRT_Device*> devices;  // By id.
  std::vector<PJRT_Device*> own_devices;
  std::vector<PJRT_Memory*> own_memories;

 private:
  std::deque<PJRT_Device> owned_devices_;
};

namespace npu::plugin {

// Throws kInvalidArgument if there is none.
PJRT_Device* FindDevice(const PJRT_Client& client, int64_t id);

void BindClient(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_CLIENT_H_
