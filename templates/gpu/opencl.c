#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define GPU_MOST_DEVICES 16
#define GPU_CODE(name) case name: return #name

static struct {
    cl_device_id device;
    char name[256];
    cl_context context;
    cl_command_queue queue;
    cl_mem memory;
    cl_event first, last; /* of the launches that have not been timed yet */
} gpu;

static const char *gpu_cause(cl_int status)
{
    switch (status) {
        GPU_CODE(CL_DEVICE_NOT_AVAILABLE);
        GPU_CODE(CL_COMPILER_NOT_AVAILABLE);
        GPU_CODE(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        GPU_CODE(CL_OUT_OF_RESOURCES);
        GPU_CODE(CL_OUT_OF_HOST_MEMORY);
        GPU_CODE(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        GPU_CODE(CL_INVALID_BUFFER_SIZE);
        GPU_CODE(CL_INVALID_WORK_GROUP_SIZE);
        GPU_CODE(CL_INVALID_WORK_ITEM_SIZE);
    }
    return "see CL/cl.h";
}

static void gpu_check(cl_int status, const char *work)
{
    if (status != CL_SUCCESS) {
        gpu_fail("OpenCL failed in %s on %s with error %d (%s).", work, gpu.name, (int)status, gpu_cause(status));
    }
}

static void gpu_choose(void)
{
    cl_platform_id platforms[GPU_MOST_DEVICES];
    cl_uint platform_count = 0;
    cl_device_type chosen = 0;
    clGetPlatformIDs(GPU_MOST_DEVICES, platforms, &platform_count);
    for (cl_uint p = 0, number = 0; p < platform_count && p < GPU_MOST_DEVICES; p++) {
        cl_device_id devices[GPU_MOST_DEVICES];
        cl_uint count = 0;
        clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, GPU_MOST_DEVICES, devices, &count);
        for (cl_uint d = 0; d < count && d < GPU_MOST_DEVICES; d++) {
            char name[sizeof gpu.name] = "";
            cl_device_type type = 0;
            clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, NULL);
            clGetDeviceInfo(devices[d], CL_DEVICE_TYPE, sizeof type, &type, NULL);
            if (gpu_is_wanted((int)number++, name) && (!chosen || (type & ~chosen & CL_DEVICE_TYPE_GPU))) {
                gpu.device = devices[d];
                chosen = type;
                strcpy(gpu.name, name);
            }
        }
    }
    if (!*gpu_devices) {
        gpu_fail("OpenCL finds no device. Install your GPU's driver, or pocl-opencl-icd to run on the processor.");
    }
    if (!chosen) {
        gpu_fail("No OpenCL device is \"%s\". There are %s.", TVMICRO_DEVICE, gpu_devices);
    }
}

static void gpu_open(size_t bytes)
{
    cl_int status;
    cl_ulong most = 0;
    gpu_choose();
    gpu_check(clGetDeviceInfo(gpu.device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof most, &most, NULL), "clGetDeviceInfo");
    if (bytes > most) {
        gpu_fail("The weights and tensors take %zu bytes, and a buffer on %s holds %llu.", bytes, gpu.name,
            (unsigned long long)most);
    }
    gpu.context = clCreateContext(NULL, 1, &gpu.device, NULL, NULL, &status);
    gpu_check(status, "clCreateContext");
    gpu.queue = clCreateCommandQueue(gpu.context, gpu.device, CL_QUEUE_PROFILING_ENABLE, &status);
    gpu_check(status, "clCreateCommandQueue");
    gpu.memory = clCreateBuffer(gpu.context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    gpu_check(status, "clCreateBuffer");
}

static void gpu_build(struct gpu_kernel *kernel)
{
    cl_int status;
    size_t most = 0;
    const char *sources[] = {gpu_preamble, kernel->source};
    cl_program program = clCreateProgramWithSource(gpu.context, 2, sources, NULL, &status);
    gpu_check(status, "clCreateProgramWithSource");
    if ((status = clBuildProgram(program, 1, &gpu.device, "-cl-std=CL1.2 -w", NULL, NULL)) != CL_SUCCESS) {
        static char log[1 << 16];
        clGetProgramBuildInfo(program, gpu.device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
        gpu_fail("%s cannot build %s (error %d): %.1500s", gpu.name, kernel->name, (int)status, log);
    }
    cl_kernel built = clCreateKernel(program, kernel->name, &status);
    gpu_check(status, "clCreateKernel");
    clReleaseProgram(program);
    gpu_check(clSetKernelArg(built, 0, sizeof gpu.memory, &gpu.memory), kernel->name);
    gpu_check(clGetKernelWorkGroupInfo(built, gpu.device, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL), kernel->name);
    if (kernel->group > most && kernel->shares_memory) {
        gpu_fail("%s needs groups of %zu items, and %s runs it in groups of at most %zu. Tune the model on this device.",
            kernel->name, kernel->group, gpu.name, most);
    }
    for (; kernel->group > most; kernel->group /= 2) { /* items that share nothing can be grouped in any way */
        kernel->groups *= 2;
    }
    kernel->built = built;
}

static void gpu_enqueue(struct gpu_kernel *kernel, const uint32_t *arguments)
{
    const size_t items = kernel->groups * kernel->group;
    for (int i = 0; i < kernel->arguments; i++) {
        gpu_check(clSetKernelArg(kernel->built, (cl_uint)i + 1, sizeof *arguments, arguments + i), kernel->name);
    }
    if (gpu.last != NULL) {
        clReleaseEvent(gpu.last);
    }
    gpu_check(clEnqueueNDRangeKernel(gpu.queue, kernel->built, 1, NULL, &items, &kernel->group, 0, NULL, &gpu.last), kernel->name);
    if (gpu.first == NULL) {
        clRetainEvent(gpu.first = gpu.last);
    }
}

static void gpu_put(size_t place, const void *from, size_t count)
{
    gpu_check(clEnqueueWriteBuffer(gpu.queue, gpu.memory, CL_TRUE, place, count, from, 0, NULL, NULL), "a copy to the device");
}

static void gpu_get(void *to, size_t place, size_t count)
{
    gpu_check(clEnqueueReadBuffer(gpu.queue, gpu.memory, CL_TRUE, place, count, to, 0, NULL, NULL), "a kernel or a copy from the device");
}

/* Nanoseconds from the start of the first launch to the end of the last. */
static uint64_t gpu_elapsed(void)
{
    cl_ulong start = 0, end = 0;
    if (gpu.first != NULL) {
        gpu_check(clWaitForEvents(1, &gpu.last), "a kernel");
        gpu_check(clGetEventProfilingInfo(gpu.first, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL), "timing");
        gpu_check(clGetEventProfilingInfo(gpu.last, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL), "timing");
        clReleaseEvent(gpu.first);
        clReleaseEvent(gpu.last);
        gpu.first = gpu.last = NULL;
    }
    return end - start;
}
