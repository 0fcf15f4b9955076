/* The interface that a chip stands behind. It is all that libnpu knows of one.
 *
 * A driver is a shared library that exports `npu_driver`. docs/driver.md is the guide, and
 * docs/isa.md gives the format of the binaries that a driver runs.
 *
 * Versions. Structs and tables of counters only ever gain fields at their ends. Whoever fills a
 * struct sets `struct_size`, and whoever reads one checks a later field with NPU_HAS. Any other
 * change would raise NPU_DRIVER_VERSION.
 *
 * Errors. A function that returns an int gives NPU_OK or another NpuCode, and `last_error` then
 * gives the message.
 *
 * Threads. Any function may be called from any thread, and while others run. That includes calls
 * from inside NpuHost's functions, so hold no lock around those.
 */
#ifndef NPU_DRIVER_H_
#define NPU_DRIVER_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NPU_DRIVER_VERSION 1

#define NPU_HAS(type, object, field) \
  ((object)->struct_size >= offsetof(type, field) + sizeof((object)->field))

/* Numbered as the canonical status codes are. */
typedef enum NpuCode {
  NPU_OK = 0,
  NPU_CANCELLED = 1,
  NPU_INVALID_ARGUMENT = 3,
  NPU_DEADLINE_EXCEEDED = 4,
  NPU_RESOURCE_EXHAUSTED = 8,
  NPU_FAILED_PRECONDITION = 9,
  NPU_OUT_OF_RANGE = 11,
  NPU_UNIMPLEMENTED = 12,
  NPU_INTERNAL = 13,
  NPU_UNAVAILABLE = 14
} NpuCode;

/* Numbered as in binaries. */
typedef enum NpuMemory { NPU_MEMORY_HBM = 0, NPU_MEMORY_L2 = 1, NPU_MEMORY_HOST = 3 } NpuMemory;

/* These are the driver's own, and libnpu never looks inside. */
typedef struct NpuSystem NpuSystem; /* Some chips of one target, numbered from 0. */
typedef struct NpuBuffer NpuBuffer;
typedef struct NpuProgram NpuProgram;
typedef struct NpuLaunch NpuLaunch;

/* The keys are those of docs/targets.md, and `chips` is one. Those with defaults may be left out.
 */
typedef struct NpuTarget {
  size_t struct_size;
  const char* name;
  size_t key_count;
  const char* const* keys;
  const int64_t* values;
} NpuTarget;

typedef struct NpuOpenArgs {
  size_t struct_size;
  /* What the user would like. A driver of real chips takes no notice. */
  const NpuTarget* wanted;
  /* The value of NPU_DRIVER. */
  const char* address;
} NpuOpenArgs;

typedef struct NpuLaunchArgs {
  size_t struct_size;
  NpuProgram* program;
  /* Usually all the chips of the program's target, in the program's order. If there are fewer,
   * other processes launch the same program on the rest, and each chip has its own number in it. */
  size_t chip_count;
  const int64_t* chips;
  /* For each chip in turn: the program's inputs, and then those of its outputs that are no alias.
   * All are null for a chip that only passes on the transfers of others. The driver itself finds
   * memory for the scratch buffers and the constants. */
  size_t buffers_per_chip;
  NpuBuffer* const* buffers;
  /* A driver may take no notice of these. */
  int64_t max_cycles;   /* Fail with NPU_DEADLINE_EXCEEDED after so many. */
  int64_t trace_events; /* The most rows of the table "trace". */
  int trace_scalars;    /* Trace every instruction, and keep the trace if the launch fails. */
  int timeline;         /* Fill the table "timeline". */
  int check;            /* Trap on reading memory that was never written. */
} NpuLaunchArgs;

/* What a driver calls, on the thread that waits. `chip` indexes the launch's `chips`. */
typedef struct NpuHost {
  size_t struct_size;
  void* user;
  /* The host's ends of the instructions. If one fails, the launch must. */
  int (*send)(void* user, size_t chip, int64_t channel, const void* data, int64_t bytes);
  int (*recv)(void* user, size_t chip, int64_t channel, void* data, int64_t bytes);
  /* Call it ten times a second or more. It is how Ctrl-C comes to cancel the launch. */
  void (*poll)(void* user);
} NpuHost;

/* Rows of numbers. Columns that are left off the end count as 0. */
typedef struct NpuTable {
  size_t struct_size;
  const int64_t* values;
  size_t rows;
  size_t columns;
} NpuTable;

typedef struct NpuMemoryStats {
  size_t struct_size;
  int64_t bytes_in_use;
  int64_t peak_bytes_in_use;
  int64_t largest_allocation;
  int64_t allocations;
} NpuMemoryStats;

typedef struct NpuDriver {
  size_t struct_size;
  int version; /* NPU_DRIVER_VERSION */
  const char* name;

  /* About this thread's last failure. It lasts until this thread's next call. */
  const char* (*last_error)(void);

  int (*open)(const NpuOpenArgs* args, NpuSystem** system);
  /* It comes after all of the system's other objects are gone. */
  void (*close)(NpuSystem* system);
  /* It lasts as long as the system. */
  const NpuTarget* (*target)(NpuSystem* system);

  /* `bytes` may be 0. The contents are unspecified. */
  int (*allocate)(NpuSystem* system, int64_t chip, int memory, int64_t bytes, NpuBuffer** buffer);
  void (*release)(NpuBuffer* buffer);
  /* Both are done when they return. */
  int (*write)(NpuBuffer* buffer, int64_t offset, const void* data, int64_t bytes);
  int (*read)(NpuBuffer* buffer, int64_t offset, void* data, int64_t bytes);

  /* The binary stays where it is until the program is unloaded, so it need not be copied. */
  int (*load)(NpuSystem* system, const void* binary, size_t bytes, NpuProgram** program);
  void (*unload)(NpuProgram* program);

  /* The work may start now, or in `wait`. `args` lasts only for the call, and the program and the
   * buffers until `finish`. */
  int (*launch)(NpuSystem* system, const NpuLaunchArgs* args, NpuLaunch** launch);
  /* It is called once for each launch, and gives the launch's outcome. */
  int (*wait)(NpuLaunch* launch, const NpuHost* host);
  /* Makes `wait` return NPU_CANCELLED soon. It does not block. */
  void (*cancel)(NpuLaunch* launch);
  void (*finish)(NpuLaunch* launch);

  /* The rest may be null. */

  /* After `wait`: one of the tables of docs/driver.md, or else NPU_UNIMPLEMENTED. The values last
   * until the next call for this launch. */
  int (*counters)(NpuLaunch* launch, const char* name, NpuTable* table);
  /* Of a chip's HBM. */
  int (*memory_stats)(NpuSystem* system, int64_t chip, NpuMemoryStats* stats);
  /* Where the host can read and write the buffer as its own memory, or else null. */
  void* (*map)(NpuBuffer* buffer);
} NpuDriver;

/* What a driver's library exports. The table must last as long as the process. `simulator` is
 * libnpu's own driver, for one that would pass some calls on. */
__attribute__((visibility("default"))) const NpuDriver* npu_driver(const NpuDriver* simulator);

#ifdef __cplusplus
}
#endif

#endif /* NPU_DRIVER_H_ */
