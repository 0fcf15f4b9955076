#include "plugin/profiler.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "plugin/abi.h"
#include "plugin/error.h"
#include "plugin/profiler_xspace.h"
#include "plugin/recording.h"

namespace npu::plugin {
namespace {

// One trace, from `jax.profiler.start_trace` to `stop_trace`.
struct Profiler {
  std::optional<Recording> recording;
  int64_t start_ns = 0;  // Since the epoch, which is how the framework times the host's events.
  std::string xspace;
};

// The extension's ABI, which pjrt_c_api.h does not declare. Frameworks leave each `struct_size`
// of these arguments uninitialised. Errors are opaque to them, so ours are PJRT_Errors.
struct ErrorArgs {
  size_t struct_size;
  void* priv;
  PJRT_Error* error;
};

struct ErrorMessageArgs : ErrorArgs {
  const char* message;
  size_t message_size;
};

struct ErrorCodeArgs : ErrorArgs {
  int code;
};

struct CreateArgs {
  size_t struct_size;
  const char* options;
  size_t options_size;
  Profiler* profiler;
};

struct ProfilerArgs {
  size_t struct_size;
  Profiler* profiler;
};

struct CollectArgs : ProfilerArgs {
  char* buffer;
  size_t buffer_size;
};

struct ProfilerApi {
  size_t struct_size;
  void* priv;
  void (*error_destroy)(ErrorArgs*);
  void (*error_message)(ErrorMessageArgs*);
  PJRT_Error* (*error_get_code)(ErrorCodeArgs*);
  PJRT_Error* (*create)(CreateArgs*);
  PJRT_Error* (*destroy)(ProfilerArgs*);
  PJRT_Error* (*start)(ProfilerArgs*);
  PJRT_Error* (*stop)(ProfilerArgs*);
  PJRT_Error* (*collect_data)(CollectArgs*);
};

struct ProfilerExtension {
  PJRT_Extension_Base base;
  const ProfilerApi* api;
  int64_t traceme_context_id;
};

void DestroyError(ErrorArgs* args) { DeleteError(args->error); }

void ErrorMessage(ErrorMessageArgs* args) {
  Expose(args->error->message, args->message, args->message_size);
}

void GetErrorCode(ErrorCodeArgs& args) { args.code = args.error->code; }

void Create(CreateArgs& args) { args.profiler = new Profiler; }

void Destroy(ProfilerArgs& args) { delete args.profiler; }

void Start(ProfilerArgs& args) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  args.profiler->start_ns = std::chrono::duration_cast<std::chrono::nanoseconds>(now).count();
  args.profiler->recording.emplace(kMaxTraceEvents);
}

void Stop(ProfilerArgs& args) {
  if (args.profiler->recording) args.profiler->recording->Stop();
}

// A caller either reads the bytes where they are, or calls again with a buffer for them.
void CollectData(CollectArgs& args) {
  Profiler& profiler = *args.profiler;
  if (profiler.recording) {
    profiler.xspace = SerializeXSpace(profiler.recording->entries(),
                                      profiler.recording->transfers().traced, profiler.start_ns);
    profiler.recording.reset();
  }
  if (args.buffer == nullptr) {
    args.buffer = profiler.xspace.data();
    args.buffer_size = profiler.xspace.size();
  } else if (args.buffer != profiler.xspace.data()) {
    profiler.xspace.copy(args.buffer, args.buffer_size);
  }
}

}  // namespace

void BindProfiler(PJRT_Api& api) {
  static const ProfilerApi functions = {
      sizeof(ProfilerApi), nullptr,        DestroyError, ErrorMessage, Entry<GetErrorCode>,
      Entry<Create>,       Entry<Destroy>, Entry<Start>, Entry<Stop>,  Entry<CollectData>};
  static ProfilerExtension extension = {
      {sizeof(ProfilerExtension), PJRT_Extension_Type_Profiler, api.extension_start},
      &functions,
      0};
  api.extension_start = &extension.base;
}

}  // namespace npu::plugin
