// The scalar unit's arithmetic and tests, named for their instructions.
#ifndef SIMULATOR_OPERATIONS_SCALAR_UNIT_H_
#define SIMULATOR_OPERATIONS_SCALAR_UNIT_H_

#include <algorithm>
#include <cstdint>

namespace npu::scalar {

inline int64_t Add(uint64_t a, uint64_t b) { return a + b; }
inline int64_t Sub(uint64_t a, uint64_t b) { return a - b; }
inline int64_t Mul(uint64_t a, uint64_t b) { return a * b; }
// Dividing the least value by -1 would trap on the host.
inline int64_t Div(int64_t a, int64_t b) { return b == 0 ? -1 : b == -1 ? Sub(0, a) : a / b; }
inline int64_t Rem(int64_t a, int64_t b) { return b == 0 ? a : b == -1 ? 0 : a % b; }
inline int64_t Min(int64_t a, int64_t b) { return std::min(a, b); }
inline int64_t Max(int64_t a, int64_t b) { return std::max(a, b); }
inline int64_t And(int64_t a, int64_t b) { return a & b; }
inline int64_t Or(int64_t a, int64_t b) { return a | b; }
inline int64_t Xor(int64_t a, int64_t b) { return a ^ b; }
inline int64_t Slt(int64_t a, int64_t b) { return a < b; }
inline int64_t Seq(int64_t a, int64_t b) { return a == b; }

inline int64_t Sext(uint64_t a, int64_t bits) {
  if (bits <= 0) return 0;
  const int64_t unused = 64 - std::min<int64_t>(bits, 64);
  return static_cast<int64_t>(a << unused) >> unused;
}

inline bool Beq(int64_t a, int64_t b) { return a == b; }
inline bool Bne(int64_t a, int64_t b) { return a != b; }
inline bool Blt(int64_t a, int64_t b) { return a < b; }
inline bool Bge(int64_t a, int64_t b) { return a >= b; }

}  // namespace npu::scalar

#endif  // SIMULATOR_OPERATIONS_SCALAR_UNIT_H_
