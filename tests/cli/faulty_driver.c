/* The simulator, with whichever faults a test plants through these variables. */
#include <npu_driver.h>
#include <string.h>

/* Gives the binary to load in place of this one. */
const void* (*rewrite)(const void* binary, size_t* bytes);
/* A write loses the low bit of its offset. */
int misplaces_writes;
/* Every launch is said to have gone well. */
int hides_traps;
/* 0: no counters. 1: only the totals. 2: all, but the vector engine takes twice as long. */
int counting;

enum { kEngines = 5, kVector = 4 };

static const NpuDriver* next;

static int load(NpuSystem* system, const void* binary, size_t bytes, NpuProgram** program) {
  if (rewrite) binary = rewrite(binary, &bytes);
  return next->load(system, binary, bytes, program);
}

static int write_buffer(NpuBuffer* buffer, int64_t offset, const void* data, int64_t bytes) {
  return next->write(buffer, misplaces_writes ? offset & ~1 : offset, data, bytes);
}

static int wait_for(NpuLaunch* launch, const NpuHost* host) {
  const int code = next->wait(launch, host);
  return hides_traps ? NPU_OK : code;
}

static int counters(NpuLaunch* launch, const char* name, NpuTable* table) {
  if (counting == 1 && strcmp(name, "totals") != 0) return NPU_UNIMPLEMENTED;
  const int code = next->counters(launch, name, table);
  if (code == NPU_OK && strcmp(name, "engines") == 0) {
    for (size_t row = kVector; row < table->rows; row += kEngines) {
      ((int64_t*)table->values)[row * table->columns] *= 2;
    }
  }
  return code;
}

const NpuDriver* npu_driver(const NpuDriver* simulator) {
  static NpuDriver driver;
  next = simulator;
  driver = *simulator;
  driver.name = "faulty";
  driver.load = load;
  driver.write = write_buffer;
  driver.wait = wait_for;
  driver.counters = counting ? counters : NULL;
  return &driver;
}
