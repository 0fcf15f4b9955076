/* The simulator with none of a driver's optional functions. -DVERSION claims another version. */
#include <npu_driver.h>

const NpuDriver* npu_driver(const NpuDriver* simulator) {
  static NpuDriver driver;
  driver = *simulator;
  driver.name = "least";
  driver.struct_size = offsetof(NpuDriver, counters);
#ifdef VERSION
  driver.version = VERSION;
#endif
#ifdef NO_WAIT
  driver.wait = NULL;
#endif
  return &driver;
}
