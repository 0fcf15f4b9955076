#include "plugin/event.h"

#include "plugin/error.h"

namespace npu::plugin {
namespace {

void Destroy(PJRT_Event_Destroy_Args& args) { delete args.event; }

void IsReady(PJRT_Event_IsReady_Args& args) { args.is_ready = true; }

template <typename Args>
void ThrowFailure(Args& args) {
  if (args.event->failure) std::rethrow_exception(args.event->failure);
}

void OnReady(PJRT_Event_OnReady_Args& args) {
  args.callback(Entry<ThrowFailure<PJRT_Event_OnReady_Args>>(&args), args.user_arg);
}

}  // namespace

void BindEvent(PJRT_Api& api) {
  api.PJRT_Event_Destroy = Entry<Destroy>;
  api.PJRT_Event_IsReady = Entry<IsReady>;
  api.PJRT_Event_Error = Entry<ThrowFailure<PJRT_Event_Error_Args>>;
  api.PJRT_Event_Await = Entry<ThrowFailure<PJRT_Event_Await_Args>>;
  api.PJRT_Event_OnReady = Entry<OnReady>;
}

}  // namespace npu::plugin
