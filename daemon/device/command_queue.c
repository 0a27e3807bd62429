// Command queues: enqueuing transfers and launches, and waiting for them.
#include "daemon/device/device_internal.h"
#include "daemon/device/module.h"

// Oclgrind runs a queue's commands on the thread that flushes it or waits for it, and aborts if two
// threads do so at once. A process opens one device.
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static bool takes_turns;

void queues_take_turns(void) { takes_turns = true; }

#define IN_TURN(call)                                                                              \
    ({                                                                                             \
        if (takes_turns) pthread_mutex_lock(&turn);                                                \
        cl_int code = call;                                                                        \
        if (takes_turns) pthread_mutex_unlock(&turn);                                              \
        code;                                                                                      \
    })

bool open_queue(struct device *device, cl_command_queue *queue, bool timed, struct error *error) {
    cl_int code;
    *queue = clCreateCommandQueue(device->context, device->id,
                                  timed ? CL_QUEUE_PROFILING_ENABLE : 0, &code);
    return opencl_check(code, "making a queue", error);
}

void queue_set_timed(struct queue *queue, bool timed, struct error *error) {
    if (error->status || queue->timed == timed) return;
    cl_event last = (cl_event)queue_record_event(queue, error);
    if (last && opencl_check(clEnqueueBarrierWithWaitList(queue->other, 1, &last, NULL),
                             "changing queues", error))
        *queue = (struct queue){queue->other, queue->handle, timed, queue->threads};
    if (last) clReleaseEvent(last);
}

void queue_write(struct queue *queue, struct place to, const void *from, size_t size,
                 struct error *error) {
    for (size_t at = 0, count; at < size && !error->status; at += count) {
        const char *start = (const char *)from + at;
        count = bytes_in_piece(start, size - at);
        opencl_check(clEnqueueWriteBuffer(queue->handle, to.memory->handle, CL_FALSE,
                                          to.offset + at, count, start, 0, NULL, NULL),
                     "writing to the device", error);
    }
}

void queue_read(struct queue *queue, void *to, struct place from, size_t size,
                struct error *error) {
    for (size_t at = 0, count; at < size && !error->status; at += count) {
        char *start = (char *)to + at;
        count = bytes_in_piece(start, size - at);
        opencl_check(clEnqueueReadBuffer(queue->handle, from.memory->handle, CL_FALSE,
                                         from.offset + at, count, start, 0, NULL, NULL),
                     "reading from the device", error);
    }
}

void queue_copy(struct queue *queue, struct place to, struct place from, size_t size,
                struct error *error) {
    if (error->status || !size) return;
    opencl_check(clEnqueueCopyBuffer(queue->handle, from.memory->handle, to.memory->handle,
                                     from.offset, to.offset, size, 0, NULL, NULL),
                 "copying on the device", error);
}

void queue_fill(struct queue *queue, struct place to, size_t size, const void *pattern,
                size_t pattern_size, struct error *error) {
    if (error->status || !size) return;
    opencl_check(clEnqueueFillBuffer(queue->handle, to.memory->handle, pattern, pattern_size,
                                     to.offset, size, 0, NULL, NULL),
                 "filling device memory", error);
}

void queue_zero(struct queue *queue, struct place to, size_t size, struct error *error) {
    static const cl_ulong2 zeros;
    queue_fill(queue, to, size, &zeros, (to.offset | size) % sizeof zeros ? 1 : sizeof zeros,
               error);
}

void queue_copy_box(struct queue *queue, struct place strided, struct place dense,
                    const struct box *box, bool scatter, struct error *error) {
    if (error->status) return;
    const struct copy_end {
        cl_mem memory;
        size_t origin[3], row_pitch, slice_pitch;
    } ends[] = {{strided.memory->handle, {strided.offset}, box->row_pitch, box->slice_pitch},
                {dense.memory->handle, {dense.offset}}},
      *from = &ends[scatter], *to = &ends[!scatter];
    opencl_check(clEnqueueCopyBufferRect(queue->handle, from->memory, to->memory, from->origin,
                                         to->origin, (size_t[]){box->width, box->rows, box->slices},
                                         from->row_pitch, from->slice_pitch, to->row_pitch,
                                         to->slice_pitch, 0, NULL, NULL),
                 "copying a part of a tensor", error);
}

// OpenCL's offsets leave group ids alone, so the second dimension tells a kernel its first group,
// and the third its round.
void queue_launch(struct queue *queue, struct kernel *kernel, struct range groups, size_t round,
                  size_t group_size, struct event **timed, struct error *error) {
    if (error->status) return;
    size_t offsets[] = {groups.first * group_size, groups.first, round};
    size_t items[] = {groups.count * group_size, 1, 1}, sizes[] = {group_size, 1, 1};
    bool is_part = groups.first || round;
    opencl_check(clEnqueueNDRangeKernel(queue->handle, (cl_kernel)kernel, is_part ? 3 : 1,
                                        is_part ? offsets : NULL, items, sizes, 0, NULL,
                                        (cl_event *)timed),
                 "launching a kernel", error);
}

void queue_launch_grid(struct queue *queue, struct kernel *kernel, const struct grid *grid,
                       struct error *error) {
    if (error->status) return;
    bool has_offset = grid->offset[0] || grid->offset[1] || grid->offset[2];
    cl_int code = clEnqueueNDRangeKernel(queue->handle, (cl_kernel)kernel, grid->rank,
                                         has_offset ? grid->offset : NULL, grid->global,
                                         grid->local[0] ? grid->local : NULL, 0, NULL, NULL);
    // The client chose the grid, so the driver's CL_INVALID_ errors are the client's fault.
    if (!opencl_check(code, "launching the kernel", error) && code <= CL_INVALID_VALUE)
        error->status = CLD_INVALID;
}

// Mesa 22's clFinish waits only for commands that it flushes itself, so it is given one.
void queue_finish(struct queue *queue, struct error *error) {
    opencl_check(clEnqueueMarkerWithWaitList(queue->handle, 0, NULL, NULL), "marking the queue",
                 error);
    opencl_check(IN_TURN(clFinish(queue->handle)), "waiting for the device", error);
}

struct event *queue_record_event(struct queue *queue, struct error *error) {
    cl_event event = NULL;
    if (opencl_check(clEnqueueMarkerWithWaitList(queue->handle, 0, NULL, &event),
                     "marking the queue", error))
        opencl_check(IN_TURN(clFlush(queue->handle)), "starting the queue", error);
    return (struct event *)event;
}

void event_wait(struct event *event, struct error *error) {
    cl_event handle = (cl_event)event;
    opencl_check(IN_TURN(clWaitForEvents(1, &handle)), "waiting for the device", error);
    clReleaseEvent(handle);
}

void event_times(struct event *event, uint64_t *start_ns, uint64_t *end_ns) {
    cl_event handle = (cl_event)event;
    clGetEventProfilingInfo(handle, CL_PROFILING_COMMAND_START, sizeof *start_ns, start_ns, NULL);
    clGetEventProfilingInfo(handle, CL_PROFILING_COMMAND_END, sizeof *end_ns, end_ns, NULL);
    clReleaseEvent(handle);
}
