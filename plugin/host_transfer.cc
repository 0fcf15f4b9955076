#include "plugin/host_transfer.h"

#include <algorithm>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "plugin/error.h"
#include "plugin/event.h"

// One `recv` in progress. The framework owns it, and may fill it from any thread.
struct PJRT_CopyToDeviceStream {
  std::byte* destination = nullptr;
  int64_t total_bytes = 0;
  std::mutex mutex;
  int64_t current_bytes = 0;
  // Kept with the bytes received, when the stream fills or else when it is destroyed.
  std::promise<int64_t> finished;
  bool is_finished = false;
};

namespace npu::plugin {
namespace {

template <typename CallbackInfo>
const CallbackInfo& FindChannel(CallbackInfo* const* callbacks, size_t device_index, size_t count,
                                int64_t channel) {
  for (size_t i = 0; i < count; ++i) {
    if (callbacks[device_index][i].channel_id == channel) return callbacks[device_index][i];
  }
  Fail(ErrorCode::kFailedPrecondition, "the launch has no host callback for channel ", channel);
}

PJRT_Error* NewError(PJRT_Error_Code code, const char* message, size_t message_size) {
  return new PJRT_Error{code, std::string(message, message_size)};
}

void Send(const PJRT_SendCallbackInfo& info, const std::byte* data, int64_t bytes) {
  // The framework takes ownership of the chunk, and may keep it beyond the launch.
  auto* copy = new std::byte[bytes];
  std::copy_n(data, bytes, copy);
  PJRT_Chunk chunk{copy, static_cast<size_t>(bytes),
                   [](void* owned, void*) { delete[] static_cast<std::byte*>(owned); }, nullptr};
  PJRT_CallbackError new_error = NewError;
  ThrowIfError(info.send_callback(&chunk, &new_error, bytes, /*done=*/true, info.user_arg));
}

void Receive(const PJRT_RecvCallbackInfo& info, std::byte* data, int64_t bytes) {
  auto stream = std::make_unique<PJRT_CopyToDeviceStream>();
  stream->destination = data;
  stream->total_bytes = bytes;
  std::future<int64_t> finished = stream->finished.get_future();
  info.recv_callback(stream.release(), info.user_arg);
  if (const int64_t received = finished.get(); received != bytes) {
    Fail(ErrorCode::kFailedPrecondition, "the host callback on channel ", info.channel_id,
         " returned ", received, " bytes, where the program expects ", bytes);
  }
}

void Finish(PJRT_CopyToDeviceStream& stream) {
  if (!std::exchange(stream.is_finished, true)) stream.finished.set_value(stream.current_bytes);
}

void Destroy(PJRT_CopyToDeviceStream_Destroy_Args& args) {
  const std::unique_ptr<PJRT_CopyToDeviceStream> stream(args.stream);
  if (stream) Finish(*stream);
}

void AddChunk(PJRT_CopyToDeviceStream_AddChunk_Args& args) {
  PJRT_CopyToDeviceStream& stream = *args.stream;
  const PJRT_Chunk& chunk = *args.chunk;
  const std::lock_guard lock(stream.mutex);
  const auto bytes = static_cast<int64_t>(chunk.size);
  // An excess is only counted: Receive reports it, whereas JAX aborts on an error from here.
  if (bytes <= stream.total_bytes - stream.current_bytes) {
    std::copy_n(static_cast<const std::byte*>(chunk.data), bytes,
                stream.destination + stream.current_bytes);
  }
  stream.current_bytes += bytes;
  if (chunk.deleter != nullptr) chunk.deleter(chunk.data, chunk.deleter_arg);
  if (stream.current_bytes >= stream.total_bytes) Finish(stream);
  args.transfer_complete = new PJRT_Event;
}

void TotalBytes(PJRT_CopyToDeviceStream_TotalBytes_Args& args) {
  args.total_bytes = args.stream->total_bytes;
}

void GranuleSize(PJRT_CopyToDeviceStream_GranuleSize_Args& args) { args.granule_size_in_bytes = 1; }

void CurrentBytes(PJRT_CopyToDeviceStream_CurrentBytes_Args& args) {
  const std::lock_guard lock(args.stream->mutex);
  args.current_bytes = args.stream->current_bytes;
}

}  // namespace

void ConnectHost(const PJRT_ExecuteOptions& options, size_t device_index, LaunchOptions& launch) {
  launch.send = [&options, device_index](int64_t channel, const std::byte* data, int64_t bytes) {
    Send(FindChannel(options.send_callbacks, device_index, options.num_send_ops, channel), data,
         bytes);
  };
  launch.recv = [&options, device_index](int64_t channel, std::byte* data, int64_t bytes) {
    Receive(FindChannel(options.recv_callbacks, device_index, options.num_recv_ops, channel), data,
            bytes);
  };
}

void BindCopyToDeviceStream(PJRT_Api& api) {
  api.PJRT_CopyToDeviceStream_Destroy = Entry<Destroy>;
  api.PJRT_CopyToDeviceStream_AddChunk = Entry<AddChunk>;
  api.PJRT_CopyToDeviceStream_TotalBytes = Entry<TotalBytes>;
  api.PJRT_CopyToDeviceStream_GranuleSize = Entry<GranuleSize>;
  api.PJRT_CopyToDeviceStream_CurrentBytes = Entry<CurrentBytes>;
}

}  // namespace npu::plugin
