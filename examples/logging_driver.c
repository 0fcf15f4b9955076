/* A driver that logs each call to stderr, and passes it on to the simulator.
 *
 *   cc -shared -fPIC -I "$INCLUDE" logging_driver.c -o logging_driver.so
 *   NPU_DRIVER=./logging_driver.so npu run softmax.visa --inputs in.npz
 *
 * INCLUDE is the folder of npu_driver.h, which `npu doctor` prints.
 */
#include <inttypes.h>
#include <npu_driver.h>
#include <stdatomic.h>
#include <stdio.h>

/* Any thread may ask for the table, and each gives the same simulator. */
static const NpuDriver* _Atomic next;

/* A line is one call of fprintf, so that the lines of two threads do not mix. */
#define LOG(format, ...) fprintf(stderr, "driver: " format "\n", __VA_ARGS__)

static const char* last_error(void) { return next->last_error(); }

static const char* outcome(int code) { return code == NPU_OK ? "ok" : last_error(); }

static int open_system(const NpuOpenArgs* args, NpuSystem** system) {
  const int code = next->open(args, system);
  LOG("open %s: %s", args->wanted->name, outcome(code));
  return code;
}

static void close_system(NpuSystem* system) {
  LOG("close %p", (void*)system);
  next->close(system);
}

static const NpuTarget* target(NpuSystem* system) {
  LOG("target %p", (void*)system);
  return next->target(system);
}

static int allocate(NpuSystem* system, int64_t chip, int memory, int64_t bytes,
                    NpuBuffer** buffer) {
  const int code = next->allocate(system, chip, memory, bytes, buffer);
  LOG("allocate %" PRId64 " bytes in memory %d of chip %" PRId64 ": %s", bytes, memory, chip,
      outcome(code));
  return code;
}

static void release(NpuBuffer* buffer) {
  LOG("release %p", (void*)buffer);
  next->release(buffer);
}

static int write_buffer(NpuBuffer* buffer, int64_t offset, const void* data, int64_t bytes) {
  const int code = next->write(buffer, offset, data, bytes);
  LOG("write %" PRId64 " bytes at %p+%" PRId64 ": %s", bytes, (void*)buffer, offset, outcome(code));
  return code;
}

static int read_buffer(NpuBuffer* buffer, int64_t offset, void* data, int64_t bytes) {
  const int code = next->read(buffer, offset, data, bytes);
  LOG("read %" PRId64 " bytes at %p+%" PRId64 ": %s", bytes, (void*)buffer, offset, outcome(code));
  return code;
}

static int load(NpuSystem* system, const void* binary, size_t bytes, NpuProgram** program) {
  const int code = next->load(system, binary, bytes, program);
  LOG("load %zu bytes: %s", bytes, outcome(code));
  return code;
}

static void unload(NpuProgram* program) {
  LOG("unload %p", (void*)program);
  next->unload(program);
}

static int start(NpuSystem* system, const NpuLaunchArgs* args, NpuLaunch** launch) {
  const int code = next->launch(system, args, launch);
  LOG("launch %p on %zu chip(s): %s", (void*)args->program, args->chip_count, outcome(code));
  return code;
}

static int wait_for(NpuLaunch* launch, const NpuHost* host) {
  const int code = next->wait(launch, host);
  LOG("wait %p: %s", (void*)launch, outcome(code));
  return code;
}

static void cancel(NpuLaunch* launch) {
  LOG("cancel %p", (void*)launch);
  next->cancel(launch);
}

static void finish(NpuLaunch* launch) {
  LOG("finish %p", (void*)launch);
  next->finish(launch);
}

static int counters(NpuLaunch* launch, const char* name, NpuTable* table) {
  const int code = next->counters(launch, name, table);
  LOG("counters %s: %s", name, outcome(code));
  return code;
}

static int memory_stats(NpuSystem* system, int64_t chip, NpuMemoryStats* stats) {
  const int code = next->memory_stats(system, chip, stats);
  LOG("memory_stats of chip %" PRId64 ": %s", chip, outcome(code));
  return code;
}

const NpuDriver* npu_driver(const NpuDriver* simulator) {
  /* With no `map`, every byte goes through `write` and `read`. */
  static const NpuDriver driver = {
      .struct_size = sizeof(NpuDriver),
      .version = NPU_DRIVER_VERSION,
      .name = "logging",
      .last_error = last_error,
      .open = open_system,
      .close = close_system,
      .target = target,
      .allocate = allocate,
      .release = release,
      .write = write_buffer,
      .read = read_buffer,
      .load = load,
      .unload = unload,
      .launch = start,
      .wait = wait_for,
      .cancel = cancel,
      .finish = finish,
      .counters = counters,
      .memory_stats = memory_stats,
  };
  next = simulator;
  return &driver;
}
