/* The simulator, as a driver that knows only version 1 of the header would show it. Each struct
 * is copied as it passes, so any field that has been added since is left behind. */
#include <npu_driver.h>

static const NpuDriver* next;

static int open_system(const NpuOpenArgs* args, NpuSystem** system) {
  NpuOpenArgs known = *args;
  known.struct_size = sizeof known;
  return next->open(&known, system);
}

static int start(NpuSystem* system, const NpuLaunchArgs* args, NpuLaunch** launch) {
  NpuLaunchArgs known = *args;
  known.struct_size = sizeof known;
  return next->launch(system, &known, launch);
}

static int wait_for(NpuLaunch* launch, const NpuHost* host) {
  NpuHost known = *host;
  known.struct_size = sizeof known;
  return next->wait(launch, &known);
}

const NpuDriver* npu_driver(const NpuDriver* simulator) {
  static NpuDriver driver;
  next = simulator;
  driver = *simulator;
  driver.struct_size = sizeof driver;
  driver.version = NPU_DRIVER_VERSION;
  driver.name = "version 1";
  driver.open = open_system;
  driver.launch = start;
  driver.wait = wait_for;
  return &driver;
}
