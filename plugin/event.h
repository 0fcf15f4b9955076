// PJRT_Event. All work is synchronous, so an event is ready from the start.
#ifndef PLUGIN_EVENT_H_
#define PLUGIN_EVENT_H_

#include <pjrt_c_api.h>

#include <exception>

struct PJRT_Event {
  std::exception_ptr failure;  // Null on success.
};

namespace npu::plugin {

void BindEvent(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_EVENT_H_
