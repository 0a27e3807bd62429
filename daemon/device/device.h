// The interface to one OpenCL device, which the files of this folder implement. Nothing outside the
// folder sees OpenCL itself.
//
// A device, its memory and its queues can be used from any thread; a kernel from one at a time.
// Calls that take an error do nothing once it is set, so a run of them needs one check.
#pragma once

#include <stddef.h>

#include "daemon/base/allocate.h"
#include "daemon/base/error.h"
#include "daemon/base/reserve.h"
#include "daemon/base/settings.h"
#include "daemon/base/text.h"
#include "worker.pb-c.h"

struct device;
struct memory;
struct kernel;
struct queue;
struct event;

// Lists every device that can run cld's kernels. The inventory's contents live in `arena`.
void device_enumerate(struct arena *arena, Cld__Inventory *inventory);

// A worker starts this executable again as its compiler processes. See compiler_pool.h.
bool is_compiler_command(int argc, char **argv);
_Noreturn void compiler_main(char **argv);

// What the compiler and the worker need to know of a device.
struct device_info {
    const Cld__Device *description;
    int vector_bytes;    // The width of a CPU's vectors, and 0 for other devices.
    int multiprocessors; // The parts of the device that run work-groups by themselves.
    int max_group_size;
    int least_subgroup_size; // Of those that a kernel can ask for, or 0 if it cannot ask.
    size_t local_memory;
    size_t sub_buffer_alignment; // See kernel_set_sub_buffer.
    int nvidia_capability;       // Such as 90 for sm_90, or 0 for another vendor's device.
    uint64_t capacity;           // The most of its memory that cld may use. See also device_supply.
    bool shares_host_memory;
    bool has_f64;
    bool takes_direct_calls;     // See direct_kernel_new.
    bool is_simulator;           // Oclgrind, which reports kernels' faults on standard error.
    bool works_in_host_memory;   // Kernels can work in a client's memory. See memory_wrap.
    bool works_in_pinned_memory; // They can only once it is pinned. See memory_pin.
};

struct device_counters {
    uint64_t compilations, cache_loads, memory;
    int cache_error; // See disk_cache_error.
};

// Makes the folders that the drivers will write to. Call it before confinement and device_open.
bool device_make_folders(const struct worker_settings *settings, struct error *error);
// Call device_open before starting threads: it sets the drivers' environment variables.
struct device *device_open(const struct worker_settings *settings, struct error *error);
void device_close(struct device *device);
// For a process that exits without closing: removes the drivers' temporary files.
void device_remove_scratch(struct device *device);
// A job of high priority runs, so compiling is to disturb the device as little as it can.
void device_note_urgent_job(struct device *device);
const struct device_info *device_info(const struct device *device);
struct device_counters device_counters(const struct device *device);

// A small value, such as a tuner's choice, kept in the disk cache for this device and driver.
// device_cache_get is false on a miss.
bool device_cache_get(struct device *device, const char *key, void *value, size_t size);
void device_cache_put(struct device *device, const char *key, const void *value, size_t size);

// Memory

// Allocates pinned host memory, which the device reaches directly. NULL if there is none to have.
// Call it once; the device frees the memory.
void *device_pin(struct device *device, size_t size);

// How much memory_new can have now. On a device that shares the host's memory, the supply changes
// with what other processes take, and is measured closely enough to tell whether `wanted` bytes are
// free.
struct supply device_supply(const struct device *device, uint64_t wanted);
// Allocates device memory. It is not zeroed.
struct memory *memory_new(struct device *device, size_t size, struct error *error);
// Lets kernels work in host memory, on a device that can. `bytes` must outlive the result.
struct memory *memory_wrap(struct device *device, void *bytes, size_t size, struct error *error);
// Pins this host memory until the result is freed, which makes transfers about ten times as fast.
// Pinning takes 0.1 ms a megabyte. NULL if the driver has no way to pin.
//
// Where works_in_pinned_memory is set, kernels can use the result, and `bytes` must be whole pages.
// Bytes must still be written to and read from their own place in it, since OpenCL lets a driver
// keep a copy. A driver that keeps none has nothing to move.
struct memory *memory_pin(struct device *device, void *bytes, size_t size);
void memory_free(struct memory *memory);
// A number that no other memory has had, or will have.
uint64_t memory_id(const struct memory *memory);

// Where the memory lies on the device, or 0. It is known if the device had a locator when
// memory_new made the memory. A launch that reaches memory by its address does not keep the memory
// alive.
uint64_t memory_address(const struct memory *memory);
// The locator is the kernel of kernels/gpu/locate.cl. The device tests it, and keeps a copy.
bool device_needs_locator(const struct device *device);
void device_set_locator(struct device *device, const struct kernel *built, const char *name);

// Where the memory lies, on a device that works in the host's memory.
char *memory_bytes(const struct memory *memory);

// An address on the device: a byte of some memory.
struct place {
    struct memory *memory;
    size_t offset;
};

// Kernels

// The sources of several kernels, each abridged to a text that `expand` completes.
struct kernel_sources {
    const char *const *texts;
    size_t count;
    void (*expand)(struct text *whole, const char *text); // Adds the whole source of a text.
    const char *name;                                     // Of the kernel in each.
};

// Makes a kernel of each source. Its program comes from memory, else from the disk cache, else is
// compiled: several at once, each with a permit for this thread's requester (fair_semaphore.h). A
// kernel has its own arguments, however many share the program. `kernels` starts as NULLs; free its
// kernels even if the error is set.
void kernels_new(struct device *device, const struct kernel_sources *sources,
                 struct kernel **kernels, struct error *error);
// Whether kernels_new could make the kernel of this source with no compiler.
bool kernel_is_compiled(struct device *device, const struct kernel_sources *sources, size_t index);
// A new kernel of the same program, with arguments of its own.
struct kernel *kernel_copy(const struct kernel *kernel, const char *name, struct error *error);
void kernel_free(struct kernel *kernel);
// The most work-items that a group of this kernel can have.
size_t kernel_group_limit(const struct device *device, const struct kernel *kernel);
void kernel_set_value(struct kernel *kernel, unsigned index, const void *value, size_t size,
                      struct error *error);
// `memory` may be NULL.
void kernel_set_memory(struct kernel *kernel, unsigned index, struct memory *memory,
                       struct error *error);
// Gives the kernel these bytes as a buffer. They must start at a multiple of the device's
// sub_buffer_alignment.
void kernel_set_sub_buffer(struct kernel *kernel, unsigned index, struct place place, size_t size,
                           struct error *error);

// Queues. Commands run in order, and host memory stays in use until they are done.

// The queue of a stream: one below STREAM_COUNT for jobs, or SIDE_STREAM.
struct queue *device_queue(struct device *device, int stream);
static inline struct queue *device_side_queue(struct device *device) {
    return device_queue(device, SIDE_STREAM);
}

// Sets whether stream 0's commands from now on can be timed. The side stream's always can.
void queue_set_timed(struct queue *queue, bool timed, struct error *error);

void queue_write(struct queue *queue, struct place to, const void *from, size_t size,
                 struct error *error);
void queue_read(struct queue *queue, void *to, struct place from, size_t size, struct error *error);
void queue_copy(struct queue *queue, struct place to, struct place from, size_t size,
                struct error *error);
void queue_zero(struct queue *queue, struct place to, size_t size, struct error *error);
// The pattern is 1, 2, 4... or 128 bytes, and the offset and `size` are multiples of its size.
void queue_fill(struct queue *queue, struct place to, size_t size, const void *pattern,
                size_t pattern_size, struct error *error);

// A 3-D region, as OpenCL's rectangular copies take it: slices of rows of `width` bytes. The slice
// pitch is a multiple of the row pitch.
struct box {
    size_t width, rows, slices;
    size_t row_pitch, slice_pitch;
};

// Copies a box to dense memory or, with `scatter`, back.
void queue_copy_box(struct queue *queue, struct place strided, struct place dense,
                    const struct box *box, bool scatter, struct error *error);

// The work-groups of a launch, or of a part of one.
struct range {
    size_t first, count;
};

// Launches some of a generated kernel's work-groups. `round` counts the launches of a kernel that
// works in sequential rounds. `timed` is NULL, or receives an event for event_times.
void queue_launch(struct queue *queue, struct kernel *kernel, struct range groups, size_t round,
                  size_t group_size, struct event **timed, struct error *error);

// Direct calls run a kernel's machine code without the driver.

// For a device that takes_direct_calls, and a generated kernel whose groups have one work-item, and
// which must outlive the result. NULL if the driver keeps its machine code elsewhere.
struct direct_kernel *direct_kernel_new(struct device *device, const struct kernel *kernel,
                                        const char *name);
void direct_kernel_free(struct direct_kernel *kernel);

// Fusion keeps a launch within 1024 bytes of arguments, of which a buffer takes 16.
enum { MAX_KERNEL_BUFFERS = 128 };

struct direct_call {
    const struct direct_kernel *kernel;
    char *const *buffers; // The memory_bytes of each. The last argument is `numbers`.
    const void *numbers;
    size_t buffer_count, numbers_size;
    struct range groups; // With `round`, as for queue_launch.
    size_t round;
    bool is_shared; // In a queue, several threads may share its groups.
};

// Runs the call on this thread, outside the order of any queue.
void direct_call_run(const struct direct_call *call);
// Collects calls, which queue_submit_calls then enqueues as one command. It must do so before any
// other command of the queue. Unlike a launch, a call does not keep its kernel or its memory alive.
void queue_call(struct queue *queue, const struct direct_call *call, struct error *error);
void queue_submit_calls(struct queue *queue, struct error *error);

// A batch of matrices. Strides are in elements; a line is a row or, if `transposed`, a column.
struct matrices {
    struct place place;
    bool transposed;
    size_t line_stride, batch_stride;
};

// The sizes of a block. CLBlast is called for one block of a routine at a time, so that no call is
// long. A size of 0 leaves that axis whole.
struct blocking {
    size_t rows, columns, depth;
};

struct gemm {
    cld_type type;
    size_t rows, columns, depth;
    struct blocking blocking;
    struct matrices a, b;
    struct place c; // Dense.
};

// Enqueues one block of a product by CLBlast, after blas_prepare for GEMM. Blocks are numbered
// through all batches, and must be enqueued in order.
void queue_gemm(struct queue *queue, const struct gemm *gemm, size_t number, struct event **timed,
                struct error *error);

enum blas_routine { AXPY, DOT, NRM2, GEMV, GER, GEMM, SYRK, TRSM, ROUTINE_COUNT };

enum { BLAS_SCRATCH = 3 }; // The operand for scratch memory, of blas_scratch_size bytes.

// A call of a BLAS routine, on dense operands in the order of cld.proto's Blas.
struct blas {
    enum blas_routine routine;
    cld_type type;
    uint32_t flags; // CLD_TRANSPOSE_A and the other flags of cld_math.h.
    double alpha, beta;
    // The rows and columns of the result, or of gemv's matrix as it lies, and the length of a sum.
    size_t rows, columns, depth;
    // The blocks on the diagonal of syrk's result and of trsm's A must be square. Either routine
    // also needs GEMM prepared, unless it has a single block.
    struct blocking blocking;
    struct place operands[BLAS_SCRATCH + 1];
};

// CLBlast builds a routine at its first use, for seconds. blas_prepare builds it ahead, for all of
// the routine's sizes and flags.
void blas_prepare(struct device *device, enum blas_routine routine, cld_type type,
                  struct error *error);
bool blas_is_prepared(const struct device *device, enum blas_routine routine, cld_type type);

size_t blas_block_count(const struct blas *call);
size_t blas_scratch_size(const struct blas *call);
// Enqueues one block. Blocks must be enqueued in order.
void queue_blas(struct queue *queue, const struct blas *call, size_t number, struct error *error);

// Waits for all commands, even if the error is set.
void queue_finish(struct queue *queue, struct error *error);
// Starts the commands so far, and returns an event that completes after them.
struct event *queue_record_event(struct queue *queue, struct error *error);
// Waits for the event, and frees it.
void event_wait(struct event *event, struct error *error);
// Tells when a command that is done ran, and frees its event.
void event_times(struct event *event, uint64_t *start_ns, uint64_t *end_ns);
