// The CUDA calls whose results ONNX Runtime reads. Device memory is host memory, and no kernel runs.
#include <stdlib.h>
#include <string.h>

// For the tests to read.
int captures, replays, launches, calls_that_spoil_a_capture;
void* captured_stream;

static int capturing;
static int forbidden_in_capture(void) { calls_that_spoil_a_capture += capturing; return 0; }
static int handle(void** made) { *made = malloc(1); return 0; }
static int allocate(void** memory, size_t size) { return forbidden_in_capture() + posix_memalign(memory, 256, size + 1); }

int cudaMalloc(void** memory, size_t size) { return allocate(memory, size); }
int cudaMallocHost(void** memory, size_t size) { return allocate(memory, size); }
int cudaHostAlloc(void** memory, size_t size) { return allocate(memory, size); }
int cudaFree(void* memory) { free(memory); return forbidden_in_capture(); }
int cudaMemcpy(void* to, void* from, size_t size) { memmove(to, from, size); return forbidden_in_capture(); }
int cudaMemcpyAsync(void* to, void* from, size_t size) { if (!capturing) memmove(to, from, size); return 0; }
int cudaStreamSynchronize(void) { return forbidden_in_capture(); }
int cudaDeviceSynchronize(void) { return forbidden_in_capture(); }
int cudaLaunchHostFunc(void* stream, void (*call)(void*), void* with) { call(with); return forbidden_in_capture(); }

int __cudaLaunchKernel(void) { launches++; return 0; }
int cudaLaunchKernel(void) { launches++; return 0; }
int cudaStreamBeginCapture(void* stream) { captures++; capturing = 1; captured_stream = stream; return 0; }
int cudaStreamIsCapturing(void* stream, int* status) { *status = capturing; return 0; }
int cudaStreamEndCapture(void* stream, void** graph) { capturing = 0; return handle(graph); }
int cudaGraphInstantiate(void** executable) { return handle(executable); }
int cudaGraphLaunch(void) { replays++; return 0; }

int cudnnCreate(void** made) { return handle(made); }
size_t cudnnGetVersion(void) { return 92400; }
int cudaRuntimeGetVersion(int* version) { *version = 13000; return 0; }
int cudaDriverGetVersion(int* version) { *version = 13000; return 0; }
int cudaGetDeviceCount(int* count) { *count = 1; return 0; }
int cudaGetDevice(int* device) { *device = 0; return 0; }
int cudaMemGetInfo(size_t* unused, size_t* total) { *unused = *total = (size_t)16 << 30; return 0; }

// The start of CUDA 13's cudaDeviceProp.
struct properties {
    char name[256], identifiers[32];
    size_t memory, shared_memory;
    int registers, warp;
    size_t pitch;
    int threads, block[3], grid[3];
    size_t constant_memory;
    int major, minor;
};
int cudaGetDeviceProperties(struct properties* device) {
    *device = (struct properties){.name = "Stub", .warp = 32, .threads = 1024, .major = 9};
    return 0;
}
