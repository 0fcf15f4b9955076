// The one exception that the native code throws.
#ifndef VISA_NATIVE_ERROR_H_
#define VISA_NATIVE_ERROR_H_

#include <sstream>
#include <stdexcept>
#include <string>

namespace npu {

// Numbered as the canonical status codes are, so that a runtime can pass them on unchanged.
enum class ErrorCode {
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kOutOfRange = 11,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

template <typename... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Throws an Error whose message is the parts, joined. Kept out of line of its hot callers.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, Concat(parts...));
}

}  // namespace npu

#endif  // VISA_NATIVE_ERROR_H_
