/* A driver for the CUDA version VERSION, with one GPU of compute capability 6.6. */
#include <string.h>

int cuInit() { return 0; }
int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuDeviceGet(int* device) { return *device = 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "Relic"), 0; }
int cuDeviceGetAttribute(int* value) { return *value = 6, 0; }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = 1 << 30, 0; }
int cuDevicePrimaryCtxRetain(void** context) { return *context = 0, 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxPushCurrent_v2() { return 0; }
int cuCtxPopCurrent_v2(void** context) { return *context = 0, 0; }
int cuCtxGetDevice(int* device) { return *device = 0; }
