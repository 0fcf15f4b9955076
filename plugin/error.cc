#include "plugin/error.h"

#include <exception>
#include <memory>
#include <new>

#include "plugin/abi.h"

namespace npu::plugin {
namespace {

// Stands in when even the error cannot be allocated. It is never destroyed.
PJRT_Error* const kOutOfHostMemory =
    new PJRT_Error{PJRT_Error_Code_RESOURCE_EXHAUSTED, "the host is out of memory"};

PJRT_Error* Translate() {
  try {
    throw;
  } catch (const Error& error) {
    return new PJRT_Error{static_cast<PJRT_Error_Code>(error.code()), error.what()};
  } catch (const std::bad_alloc&) {
    return kOutOfHostMemory;
  } catch (const std::exception& error) {
    return new PJRT_Error{PJRT_Error_Code_INTERNAL, error.what()};
  }
}

void Destroy(PJRT_Error_Destroy_Args* args) { DeleteError(args->error); }

void Message(PJRT_Error_Message_Args* args) {
  Expose(args->error->message, args->message, args->message_size);
}

void GetCode(PJRT_Error_GetCode_Args& args) { args.code = args.error->code; }

}  // namespace

PJRT_Error* CurrentError() noexcept {
  try {
    return Translate();
  } catch (...) {
    return kOutOfHostMemory;
  }
}

void DeleteError(PJRT_Error* error) noexcept {
  if (error != kOutOfHostMemory) delete error;
}

void ThrowIfError(PJRT_Error* error) {
  if (error == nullptr) return;
  const std::unique_ptr<PJRT_Error, decltype(&DeleteError)> owned(error, DeleteError);
  throw Error(static_cast<ErrorCode>(owned->code), owned->message);
}

void BindError(PJRT_Api& api) {
  api.PJRT_Error_Destroy = Destroy;
  api.PJRT_Error_Message = Message;
  api.PJRT_Error_GetCode = Entry<GetCode>;
}

}  // namespace npu::plugin
