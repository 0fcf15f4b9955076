#include "plugin/buffer.h"

#include <algorithm>
#include <utility>

#include "plugin/abi.h"
#include "plugin/copy.h"
#include "plugin/device.h"
#include "plugin/error.h"
#include "plugin/event.h"
#include "plugin/layout.h"

PJRT_Buffer::PJRT_Buffer(PJRT_Device* device, npu::plugin::ArrayType type, Storage storage)
    : device(device),
      type(std::move(type)),
      space(storage->space()),
      storage_(std::move(storage)) {}

PJRT_Buffer::PJRT_Buffer(PJRT_Device* device, npu::plugin::ArrayType type, npu::Space space,
                         std::exception_ptr failure)
    : device(device), type(std::move(type)), space(space), failure(std::move(failure)) {}

void PJRT_Buffer::CheckUsable() const {
  if (failure) std::rethrow_exception(failure);
  if (deleted_) {
    npu::Fail(npu::ErrorCode::kInvalidArgument, "a buffer of ", type.ToString(),
              " has been deleted or donated");
  }
}

PJRT_Buffer::Storage PJRT_Buffer::Share() const {
  const std::lock_guard lock(mutex_);
  CheckUsable();
  return storage_;
}

void PJRT_Buffer::Delete() {
  const std::lock_guard lock(mutex_);
  deleted_ = true;
  storage_.reset();
}

bool PJRT_Buffer::is_deleted() const {
  const std::lock_guard lock(mutex_);
  return deleted_;
}

void PJRT_Buffer::Pin() {
  const std::lock_guard lock(mutex_);
  CheckUsable();
  pins_.push_back(storage_);
}

void PJRT_Buffer::Unpin() {
  const std::lock_guard lock(mutex_);
  if (pins_.empty()) {
    npu::Fail(npu::ErrorCode::kInvalidArgument, "the buffer has no external reference to drop");
  }
  pins_.pop_back();
}

namespace npu::plugin {
namespace {

// Frameworks name a place by its device or by its memory, and leave the other null.
const PJRT_Memory& Place(const PJRT_Device* device, const PJRT_Memory* memory) {
  if (memory != nullptr) return *memory;
  if (device == nullptr) Fail(ErrorCode::kInvalidArgument, "a buffer needs a device or a memory");
  return device->hbm;
}

void FromHost(PJRT_Client_BufferFromHostBuffer_Args& args) {
  const PJRT_Memory& memory = Place(args.device, args.memory);
  PJRT_Device* device = memory.device;
  ArrayType type =
      WithLayout(ArrayType::FromPjrt(args.type, args.dims, args.num_dims), args.device_layout);
  if (args.num_byte_strides != 0 && args.num_byte_strides != args.num_dims) {
    Fail(ErrorCode::kInvalidArgument, type.ToString(), " cannot have ", args.num_byte_strides,
         " strides");
  }
  const Strides dense = StridesOf({type.dtype, type.dims});
  const Strides given(args.byte_strides, args.byte_strides + args.num_byte_strides);
  PJRT_Buffer::Storage storage = device->Allocate(type.hbm_bytes(), memory.space);
  storage->Fill([&](std::byte* data) {
    CopyToHbm(type, static_cast<const std::byte*>(args.data), given.empty() ? dense : given, data);
  });
  RecordCrossing(device->target, Space::kHost, memory.space, storage->size());
  args.buffer = new PJRT_Buffer(device, std::move(type), std::move(storage));
  args.done_with_host_buffer = new PJRT_Event;
}

void CreateUninitialized(PJRT_Client_CreateUninitializedBuffer_Args& args) {
  const PJRT_Memory& memory = Place(args.device, args.memory);
  PJRT_Device* device = memory.device;
  ArrayType type =
      WithLayout(ArrayType::FromPjrt(args.shape_element_type, args.shape_dims, args.shape_num_dims),
                 args.shape_layout);
  PJRT_Buffer::Storage storage = device->Allocate(type.hbm_bytes(), memory.space);
  // Zeros, so that no result depends on what the host's memory last held.
  storage->Fill([&](std::byte* data) { std::fill_n(data, storage->size(), std::byte{0}); });
  args.buffer = new PJRT_Buffer(device, std::move(type), std::move(storage));
}

void ToHost(PJRT_Buffer_ToHostBuffer_Args& args) {
  const ArrayType& type = args.src->type;
  const size_t bytes = type.bytes();
  args.event = nullptr;
  if (args.dst == nullptr) {
    args.dst_size = bytes;
    // An empty array's destination may be null too, and its caller still waits for an event.
    if (bytes != 0) return;
  }
  if (args.dst_size < bytes) {
    Fail(ErrorCode::kInvalidArgument, type.ToString(), " does not fit ", args.dst_size, " bytes");
  }
  const Strides strides = StridesOf(WithLayout(type, args.host_layout));
  const PJRT_Buffer::Storage storage = args.src->Share();
  storage->View([&](const std::byte* data) {
    CopyFromHbm(type, data, static_cast<std::byte*>(args.dst), strides);
  });
  RecordCrossing(args.src->device->target, storage->space(), Space::kHost, storage->size());
  args.event = new PJRT_Event;
}

void CopyRawToHost(PJRT_Buffer_CopyRawToHost_Args& args) {
  const PJRT_Buffer::Storage storage = args.buffer->Share();
  if (args.offset < 0 || args.transfer_size < 0 ||
      args.transfer_size > storage->size() - args.offset) {
    Fail(ErrorCode::kInvalidArgument, "cannot copy ", args.transfer_size, " bytes from offset ",
         args.offset, " of ", args.buffer->type.ToString());
  }
  storage->Read(args.offset, args.dst, args.transfer_size);
  RecordCrossing(args.buffer->device->target, storage->space(), Space::kHost, args.transfer_size);
  args.event = new PJRT_Event;
}

PJRT_Buffer* CopyTo(const PJRT_Memory& memory, const PJRT_Buffer& buffer) {
  return new PJRT_Buffer(memory.device, buffer.type,
                         Copy(buffer.Share(), *buffer.device, *memory.device, memory.space));
}

void CopyToDevice(PJRT_Buffer_CopyToDevice_Args& args) {
  args.dst_buffer = CopyTo(args.dst_device->hbm, *args.buffer);
}

void CopyToMemory(PJRT_Buffer_CopyToMemory_Args& args) {
  args.dst_buffer = CopyTo(*args.dst_memory, *args.buffer);
}

void Destroy(PJRT_Buffer_Destroy_Args& args) { delete args.buffer; }

void Delete(PJRT_Buffer_Delete_Args& args) { args.buffer->Delete(); }

void IsDeleted(PJRT_Buffer_IsDeleted_Args& args) { args.is_deleted = args.buffer->is_deleted(); }

void ElementType(PJRT_Buffer_ElementType_Args& args) { args.type = args.buffer->type.pjrt_type(); }

void Dimensions(PJRT_Buffer_Dimensions_Args& args) {
  Expose(args.buffer->type.dims, args.dims, args.num_dims);
}

void UnpaddedDimensions(PJRT_Buffer_UnpaddedDimensions_Args& args) {
  Expose(args.buffer->type.dims, args.unpadded_dims, args.num_dims);
}

void DynamicDimensionIndices(PJRT_Buffer_DynamicDimensionIndices_Args& args) {
  args.dynamic_dim_indices = nullptr;
  args.num_dynamic_dims = 0;
}

void OnDeviceSizeInBytes(PJRT_Buffer_OnDeviceSizeInBytes_Args& args) {
  args.on_device_size_in_bytes = args.buffer->type.hbm_bytes();
}

void GetDevice(PJRT_Buffer_Device_Args& args) { args.device = args.buffer->device; }

void GetMemory(PJRT_Buffer_Memory_Args& args) {
  args.memory = args.buffer->device->MemoryOf(args.buffer->space);
}

void IsOnCpu(PJRT_Buffer_IsOnCpu_Args& args) { args.is_on_cpu = false; }

void ReadyEvent(PJRT_Buffer_ReadyEvent_Args& args) {
  args.event = new PJRT_Event{args.buffer->failure};
}

// Where the host cannot reach the bytes, the handle still tells buffers apart.
void* AddressOf(const PJRT_Buffer& buffer) {
  const PJRT_Buffer::Storage storage = buffer.Share();
  void* const data = storage->data();
  return data ? data : storage->handle();
}

void UnsafePointer(PJRT_Buffer_UnsafePointer_Args& args) {
  args.buffer_pointer = reinterpret_cast<uintptr_t>(AddressOf(*args.buffer));
}

void OpaquePointer(PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args& args) {
  args.device_memory_ptr = AddressOf(*args.buffer);
}

void Pin(PJRT_Buffer_IncreaseExternalReferenceCount_Args& args) { args.buffer->Pin(); }

void Unpin(PJRT_Buffer_DecreaseExternalReferenceCount_Args& args) { args.buffer->Unpin(); }

}  // namespace

void BindBuffer(PJRT_Api& api) {
  api.PJRT_Client_BufferFromHostBuffer = Entry<FromHost>;
  api.PJRT_Client_CreateUninitializedBuffer = Entry<CreateUninitialized>;
  api.PJRT_Buffer_ToHostBuffer = Entry<ToHost>;
  api.PJRT_Buffer_CopyRawToHost = Entry<CopyRawToHost>;
  api.PJRT_Buffer_CopyToDevice = Entry<CopyToDevice>;
  api.PJRT_Buffer_CopyToMemory = Entry<CopyToMemory>;
  api.PJRT_Buffer_Destroy = Entry<Destroy>;
  api.PJRT_Buffer_Delete = Entry<Delete>;
  api.PJRT_Buffer_IsDeleted = Entry<IsDeleted>;
  api.PJRT_Buffer_ElementType = Entry<ElementType>;
  api.PJRT_Buffer_Dimensions = Entry<Dimensions>;
  api.PJRT_Buffer_UnpaddedDimensions = Entry<UnpaddedDimensions>;
  api.PJRT_Buffer_DynamicDimensionIndices = Entry<DynamicDimensionIndices>;
  api.PJRT_Buffer_OnDeviceSizeInBytes = Entry<OnDeviceSizeInBytes>;
  api.PJRT_Buffer_Device = Entry<GetDevice>;
  api.PJRT_Buffer_Memory = Entry<GetMemory>;
  api.PJRT_Buffer_IsOnCpu = Entry<IsOnCpu>;
  api.PJRT_Buffer_ReadyEvent = Entry<ReadyEvent>;
  api.PJRT_Buffer_UnsafePointer = Entry<UnsafePointer>;
  api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer = Entry<OpaquePointer>;
  api.PJRT_Buffer_IncreaseExternalReferenceCount = Entry<Pin>;
  api.PJRT_Buffer_DecreaseExternalReferenceCount = Entry<Unpin>;
}

}  // namespace npu::plugin
