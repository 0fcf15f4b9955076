// PJRT_Error, and the wrapper that keeps exceptions from crossing the C ABI.
#ifndef PLUGIN_ERROR_H_
#define PLUGIN_ERROR_H_

#include <pjrt_c_api.h>

#include <string>

#include "visa/native/error.h"

struct PJRT_Error {
  PJRT_Error_Code code;
  std::string message;
};

namespace npu::plugin {

// Translates the exception being handled. The caller owns the result.
PJRT_Error* CurrentError() noexcept;
void DeleteError(PJRT_Error* error) noexcept;

// Throws what a framework's callback returned, if anything, and destroys it.
void ThrowIfError(PJRT_Error* error);

// The entry point whose body is `void Body(Args&)`.
template <auto Body, typename Args>
PJRT_Error* Entry(Args* args) noexcept {
  try {
    Body(*args);
    return nullptr;
  } catch (...) {
    return CurrentError();
  }
}

void BindError(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_ERROR_H_
