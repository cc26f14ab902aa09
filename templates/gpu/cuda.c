#include <cuda.h>
#include <nvrtc.h>

static struct {
    CUdevice device;
    char name[256];
    CUcontext context;
    CUdeviceptr memory;
    CUevent first, last;
    enum { GPU_IDLE, GPU_LAUNCHING, GPU_MARKED } timing; /* which of the two events have been recorded */
} gpu = {.name = "this computer"};

static void gpu_check(CUresult status, const char *work)
{
    const char *name = "an unknown error", *cause = "";
    if (status != CUDA_SUCCESS) {
        cuGetErrorName(status, &name);
        cuGetErrorString(status, &cause);
        gpu_fail("CUDA failed in %s on %s with %s (%s).", work, gpu.name, name, cause);
    }
}

static void gpu_choose(void)
{
    int count = 0, is_chosen = 0;
    gpu_check(cuInit(0), "cuInit");
    gpu_check(cuDeviceGetCount(&count), "cuDeviceGetCount");
    for (int number = 0; number < count; number++) {
        CUdevice device;
        char name[sizeof gpu.name];
        gpu_check(cuDeviceGet(&device, number), "cuDeviceGet");
        gpu_check(cuDeviceGetName(name, sizeof name, device), "cuDeviceGetName");
        if (gpu_is_wanted(number, name) && !is_chosen++) {
            gpu.device = device;
            strcpy(gpu.name, name);
        }
    }
    if (!is_chosen) {
        gpu_fail("No CUDA device is \"%s\". There are %s.", TVMICRO_DEVICE, gpu_devices);
    }
}

static void gpu_open(size_t bytes)
{
    gpu_choose();
    gpu_check(cuDevicePrimaryCtxRetain(&gpu.context, gpu.device), "cuDevicePrimaryCtxRetain");
    gpu_check(cuCtxSetCurrent(gpu.context), "cuCtxSetCurrent");
    gpu_check(cuMemAlloc(&gpu.memory, bytes), "allocating the weights and tensors");
    gpu_check(cuEventCreate(&gpu.first, CU_EVENT_DEFAULT), "cuEventCreate");
    gpu_check(cuEventCreate(&gpu.last, CU_EVENT_DEFAULT), "cuEventCreate");
}

static char *gpu_compile(const struct gpu_kernel *kernel)
{
    int major = 0, minor = 0;
    size_t size = 0;
    char architecture[32], *text;
    nvrtcProgram program = NULL;
    cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.device);
    cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.device);
    snprintf(architecture, sizeof architecture, "-arch=sm_%d%d", major, minor);
    const char *options[] = {architecture, "--pre-include=preamble"};
    nvrtcResult status = nvrtcCreateProgram(
        &program, kernel->source, kernel->name, 1, (const char *[]){gpu_preamble}, (const char *[]){"preamble"});
    status = status == NVRTC_SUCCESS ? nvrtcCompileProgram(program, 2, options) : status;
    (status == NVRTC_SUCCESS ? nvrtcGetCUBINSize : nvrtcGetProgramLogSize)(program, &size);
    if ((text = calloc(size + 1, 1)) == NULL) {
        gpu_fail("There is no memory left to build %s.", kernel->name);
    }
    (status == NVRTC_SUCCESS ? nvrtcGetCUBIN : nvrtcGetProgramLog)(program, text);
    if (status != NVRTC_SUCCESS) {
        gpu_fail("NVRTC cannot build %s (%s): %.1500s", kernel->name, nvrtcGetErrorString(status), text);
    }
    nvrtcDestroyProgram(&program);
    return text;
}

static void gpu_build(struct gpu_kernel *kernel)
{
    CUmodule module;
    CUfunction function;
    char *binary = gpu_compile(kernel);
    gpu_check(cuCtxSetCurrent(gpu.context), "cuCtxSetCurrent");
    gpu_check(cuModuleLoadData(&module, binary), kernel->name);
    free(binary);
    gpu_check(cuModuleGetFunction(&function, module, kernel->name), kernel->name);
    kernel->built = function;
}

static void gpu_enqueue(struct gpu_kernel *kernel, uint32_t *arguments)
{
    void *pointers[kernel->arguments + 1];
    pointers[0] = &gpu.memory;
    for (int i = 0; i < kernel->arguments; i++) {
        pointers[i + 1] = arguments + i;
    }
    if (gpu.timing == GPU_IDLE) {
        gpu_check(cuCtxSetCurrent(gpu.context), "cuCtxSetCurrent");
        gpu_check(cuEventRecord(gpu.first, NULL), "timing");
    }
    gpu.timing = GPU_LAUNCHING;
    const unsigned groups = (unsigned)kernel->groups, group = (unsigned)kernel->group;
    gpu_check(cuLaunchKernel(kernel->built, groups, 1, 1, group, 1, 1, 0, NULL, pointers, NULL), kernel->name);
}

static void gpu_mark(void)
{
    if (gpu.timing == GPU_LAUNCHING) {
        gpu_check(cuEventRecord(gpu.last, NULL), "a kernel");
        gpu.timing = GPU_MARKED;
    }
}

static void gpu_put(size_t place, const void *from, size_t count)
{
    gpu_check(cuCtxSetCurrent(gpu.context), "cuCtxSetCurrent");
    gpu_check(cuMemcpyHtoD(gpu.memory + place, from, count), "a copy to the device");
}

static void gpu_get(void *to, size_t place, size_t count)
{
    gpu_mark();
    gpu_check(cuMemcpyDtoH(to, gpu.memory + place, count), "a kernel or a copy from the device");
}

/* Nanoseconds from the start of the first launch to the end of the last. */
static uint64_t gpu_elapsed(void)
{
    float milliseconds = 0;
    gpu_mark();
    if (gpu.timing == GPU_MARKED) {
        gpu_check(cuEventSynchronize(gpu.last), "a kernel");
        gpu_check(cuEventElapsedTime(&milliseconds, gpu.first, gpu.last), "timing");
        gpu.timing = GPU_IDLE;
    }
    return (uint64_t)(milliseconds * 1e6f);
}
