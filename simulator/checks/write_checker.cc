#include "simulator/checks/write_checker.h"

#include "simulator/operations/indexed_rows.h"
#include "visa/native/error.h"

namespace npu {
namespace {

template <typename Visit>
void ForEachRun(const Operation& operation, int tile, const AddressSpace& space, Visit visit) {
  if (operation.IsIndexed() && tile == operation.hbm_tile) {
    IndexedRows(operation, space).ForEach(operation.tiles[2], [&](const Footprint& row) {
      row.ForEachRun(visit);
    });
  } else {
    operation.FootprintOf(tile).ForEachRun(visit);
  }
}

}  // namespace

WriteChecker::WriteChecker(const Program& program)
    : program_(program), srams_(program.target.cores), buffers_(program.buffers.size()) {}

void WriteChecker::Check(int core, const Operation& operation, const AddressSpace& space) {
  // Backwards, so that indices are checked before they are followed, and dst comes last.
  for (int tile = operation.tile_count - 1; tile >= 0; --tile) {
    const Place& place = operation.places[tile];
    ByteSet* written = WrittenOf(core, place);
    if (written == nullptr) continue;
    if (tile == 0 && operation.Writes() && !operation.accumulates) {
      ForEachRun(operation, tile, space, [&](Span run) { written->Add(run); });
      continue;
    }
    ForEachRun(operation, tile, space, [&](Span run) { CheckRead(*written, place, run); });
  }
}

void WriteChecker::CheckSent(const Place& place, const Footprint& footprint) {
  if (const ByteSet* written = WrittenOf(/*core=*/0, place)) {
    footprint.ForEachRun([&](Span run) { CheckRead(*written, place, run); });
  }
}

void WriteChecker::Receive(const Place& place, const Footprint& footprint) {
  footprint.ForEachRun([&](Span run) { buffers_[place.buffer].Add(run); });
}

void WriteChecker::CheckRead(const ByteSet& written, const Place& place, Span run) const {
  if (const std::optional<int64_t> byte = written.FirstAbsent(run)) {
    Fail(ErrorCode::kFailedPrecondition, "byte ", *byte, " of ", NameOfMemory(program_, place),
         " is read but was never written");
  }
}

void WriteChecker::CheckOutputs() const {
  for (size_t index = 0; index < buffers_.size(); ++index) {
    const BufferSpec& buffer = program_.buffers[index];
    if (buffer.role != Role::kOutput || buffer.alias != BufferSpec::kNoAlias) continue;
    if (const std::optional<int64_t> byte = buffers_[index].FirstAbsent({0, buffer.bytes})) {
      Fail(ErrorCode::kFailedPrecondition, "byte ", *byte, " of the output '", buffer.name,
           "' was never written");
    }
  }
}

ByteSet* WriteChecker::WrittenOf(int core, const Place& place) {
  if (place.form == Form::kSplat) return nullptr;
  if (place.form == Form::kSram) return &srams_[core];
  const Role role = program_.buffers[place.buffer].role;
  return role == Role::kOutput || role == Role::kScratch ? &buffers_[place.buffer] : nullptr;
}

}  // namespace npu
