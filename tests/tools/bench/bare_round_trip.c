// The least that a 1 KiB job through a daemon can cost: a message through a relay process and back,
// plus a write, a launch and a read in bare OpenCL. Prints the sum of their medians, in seconds.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/examples/search/util.h"

enum { COUNT = 256, MAX_RUNS = 100000, MAX_FOUND = 16 };

static float numbers[COUNT];

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_time(void (*run)(void *), void *context, double seconds) {
    static double times[MAX_RUNS];
    size_t count = 0;
    run(context);
    for (double end = seconds_now() + seconds;
         !count || (count < MAX_RUNS && seconds_now() < end);) {
        double start = seconds_now();
        run(context);
        times[count++] = seconds_now() - start;
    }
    qsort(times, count, sizeof *times, ascending);
    return times[count / 2];
}

// The socket

static void exchange(void *context) {
    int socket = *(int *)context;
    if (write(socket, numbers, sizeof numbers) != sizeof numbers ||
        recv(socket, numbers, sizeof numbers, MSG_WAITALL) != sizeof numbers)
        err(1, "the relay");
}

// A socket whose messages come back through `hops` processes. They end when it is closed.
static int start_relay(int hops) {
    int ends[2];
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : fork();
    if (child < 0) err(1, "the relay");
    close(ends[child != 0]);
    if (child) return ends[0];
    int next = hops > 1 ? start_relay(hops - 1) : -1;
    while (recv(ends[1], numbers, sizeof numbers, MSG_WAITALL) == sizeof numbers) {
        if (next >= 0) exchange(&next);
        if (write(ends[1], numbers, sizeof numbers) < 0) break;
    }
    _exit(0);
}

// OpenCL

struct bare {
    cl_command_queue queue;
    cl_kernel kernel;
    cl_mem in, out;
};

static cl_device_id device_named(const char *wanted) {
    cl_platform_id platforms[MAX_FOUND];
    cl_uint platform_count = 0;
    clGetPlatformIDs(MAX_FOUND, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count && p < MAX_FOUND; p++) {
        cl_device_id devices[MAX_FOUND];
        cl_uint count = 0;
        clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_FOUND, devices, &count);
        for (cl_uint d = 0; d < count && d < MAX_FOUND; d++) {
            char name[256] = "";
            clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, NULL);
            if (strstr(name, wanted)) return devices[d];
        }
    }
    errx(1, "there is no device %s", wanted);
}

static struct bare open_bare(cl_device_id device) {
    const char *source = "kernel void twice(global const float *x, global float *y) {"
                         "    y[get_global_id(0)] = 2 * x[get_global_id(0)]; }";
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, NULL, NULL, NULL);
    struct bare bare = {clCreateCommandQueue(context, device, 0, NULL),
                        clCreateKernel(program, "twice", NULL),
                        clCreateBuffer(context, 0, sizeof numbers, NULL, NULL),
                        clCreateBuffer(context, 0, sizeof numbers, NULL, NULL)};
    clSetKernelArg(bare.kernel, 0, sizeof(cl_mem), &bare.in);
    clSetKernelArg(bare.kernel, 1, sizeof(cl_mem), &bare.out);
    return bare;
}

static void launch(void *context) {
    const struct bare *bare = context;
    size_t count = COUNT;
    numbers[0] = 1;
    if (clEnqueueWriteBuffer(bare->queue, bare->in, CL_FALSE, 0, sizeof numbers, numbers, 0, NULL,
                             NULL) ||
        clEnqueueNDRangeKernel(bare->queue, bare->kernel, 1, NULL, &count, &count, 0, NULL, NULL) ||
        clEnqueueReadBuffer(bare->queue, bare->out, CL_TRUE, 0, sizeof numbers, numbers, 0, NULL,
                            NULL) ||
        numbers[0] != 2)
        errx(1, "OpenCL failed");
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: bare_round_trip DEVICE_NAME SECONDS");
    double seconds = strtod(argv[2], NULL) / 2;
    int relay = start_relay(2);
    double relayed = median_time(exchange, &relay, seconds);
    close(relay);
    struct bare bare = open_bare(device_named(argv[1]));
    double launched = median_time(launch, &bare, seconds);
    fprintf(stderr, "relay %.1f us, OpenCL %.1f us\n", relayed * 1e6, launched * 1e6);
    printf("%.9f\n", relayed + launched);
    return 0;
}
