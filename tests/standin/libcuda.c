/* A stand-in for the calls of NVIDIA's driver that name a device. */
#include <stdio.h>

int cuInit(unsigned flags) { return flags != 0; }

int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return ordinal > 1;
}

int cuDeviceGetName(char *name, int size, int device) {
  return snprintf(name, size, "Stand-in GPU %d", device) >= size;
}
