// Kernels, and the cache of compiled programs in memory and on disk.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/text.h"
#include "daemon/device/opencl.h"

// Part of every key. Change it when an entry comes to mean something else.
#define CACHE_FORMAT "1"
// Marks a line of inline PTX that only sm_90a accepts: see kernels/matmul_wgmma.cl.
#define HOPPER_MARK "//@"
enum { PROGRAMS_IN_MEMORY = 512 };

struct programs {
    pthread_mutex_t lock;
    pthread_cond_t built;
    uint64_t clock;
    struct slot {
        struct digest key;
        cl_program program;
        uint64_t used;
        bool building;
    } slots[PROGRAMS_IN_MEMORY];
};

struct programs *programs_new(void) {
    struct programs *programs = allocate(1, sizeof *programs);
    pthread_mutex_init(&programs->lock, NULL);
    pthread_cond_init(&programs->built, NULL);
    return programs;
}

void programs_free(struct programs *programs) {
    for (size_t i = 0; i < PROGRAMS_IN_MEMORY; i++)
        if (programs->slots[i].program) clReleaseProgram(programs->slots[i].program);
    free(programs);
}

struct digest cache_key(const struct device *device, const char *kind, const char *text) {
    const Cld__Device *description = device->facts.description;
    const char *parts[] = {CACHE_FORMAT,          kind,
                           description->platform, description->name,
                           description->version,  description->driver,
                           device->build_options, text};
    struct digest key = {0};
    for (size_t i = 0; i < LENGTH(parts); i++) digest_add(&key, parts[i], strlen(parts[i]));
    return key;
}

bool device_recall(struct device *device, const char *key, void *fact, size_t size) {
    struct digest digest = cache_key(device, "fact", key);
    size_t found;
    void *bytes = cache_get(device->cache, &digest, &found);
    bool recalled = bytes && found == size;
    if (recalled) memcpy(fact, bytes, size);
    free(bytes);
    return recalled;
}

void device_remember(struct device *device, const char *key, const void *fact, size_t size) {
    struct digest digest = cache_key(device, "fact", key);
    cache_put(device->cache, &digest, fact, size);
}

bool device_can_build(const struct device *device, struct error *error) {
    // A CPU's driver builds through files, and says nothing or aborts when it cannot write them.
    return device->facts.description->kind != CLD__DEVICE_KIND__DEVICE_KIND_CPU ||
           cache_check_room(device->cache, error);
}

struct text program_log(const struct device *device, cl_program program) {
    size_t size = 0;
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = allocate(size + 1, 1);
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    return (struct text){log, strlen(log), size + 1};
}

// Takes `program`, which is NULL if making it failed with `code`.
static cl_program build(struct device *device, cl_program program, cl_int code, const char *options,
                        struct error *error) {
    if (!opencl_check(code, "making a program", error)) return NULL;
    code = clBuildProgram(program, 1, &device->id, options, NULL, NULL);
    if (code == CL_SUCCESS) return program;
    struct text log = program_log(device, program);
    error_set(error, CLD_INTERNAL, "%s could not build a kernel (%s): %s",
              device->facts.description->name, opencl_error_name(code), text_string(&log));
    text_deinit(&log);
    clReleaseProgram(program);
    return NULL;
}

cl_program program_from_binary(struct device *device, const void *binary, size_t size,
                               const char *options, struct error *error) {
    cl_int code;
    const unsigned char *bytes = binary;
    cl_program program =
        clCreateProgramWithBinary(device->context, 1, &device->id, &size, &bytes, NULL, &code);
    return build(device, program, code, options, error);
}

struct text program_binary(cl_program program) {
    size_t size = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    char *bytes = allocate(size + 1, 1);
    if (clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL)) size = 0;
    return (struct text){bytes, size, size + 1};
}

static void retarget_to_hopper(struct text *ptx) {
    static const char target[] = ".target sm_90";
    for (char *mark = ptx->characters; (mark = strstr(mark, HOPPER_MARK));)
        memset(mark, ' ', strlen(HOPPER_MARK));
    const char *end = strstr(ptx->characters, target);
    if (!end) return;
    end += strlen(target);
    struct text changed = {0};
    text_add(&changed, "%.*sa%s", (int)(end - ptx->characters), ptx->characters,
             end + (*end == 'a'));
    text_add_bytes(&changed, "", 1);
    text_deinit(ptx);
    *ptx = changed;
}

static cl_program compile(struct device *device, const char *source, const struct digest *key,
                          struct error *error) {
    cl_int code;
    cl_program program = clCreateProgramWithSource(device->context, 1, &source, NULL, &code);
    program = build(device, program, code, device->build_options, error);
    if (!program) return NULL;
    device->compilations++;
    struct text binary = program_binary(program);
    if (strstr(source, HOPPER_MARK)) {
        clReleaseProgram(program);
        retarget_to_hopper(&binary);
        program = program_from_binary(device, binary.characters, binary.length,
                                      device->build_options, error);
    }
    if (program && binary.length) cache_put(device->cache, key, binary.characters, binary.length);
    text_deinit(&binary);
    return program;
}

static cl_program load_or_compile(struct device *device, const char *source,
                                  const struct digest *key, struct error *error) {
    if (!device_can_build(device, error)) return NULL;
    size_t size;
    struct error refusal = {0};
    void *binary = cache_get(device->cache, key, &size);
    cl_program program =
        binary ? program_from_binary(device, binary, size, device->build_options, &refusal) : NULL;
    free(binary);
    if (refusal.status) log_warning("a cached kernel will be rebuilt: %s", refusal.message);
    if (!program) return compile(device, source, key, error);
    device->cache_loads++;
    return program;
}

// The slot with this key, or else the one used longest ago.
static struct slot *find_slot(struct programs *programs, const struct digest *key) {
    struct slot *oldest = NULL;
    for (struct slot *slot = programs->slots; slot < programs->slots + PROGRAMS_IN_MEMORY; slot++) {
        if (digest_equal(&slot->key, key)) return slot;
        if (!slot->building && (!oldest || slot->used < oldest->used)) oldest = slot;
    }
    return oldest;
}

// The caller releases it. A thread that wants what another is building waits for that.
static cl_program obtain(struct device *device, const char *source, struct error *error) {
    struct programs *programs = device->programs;
    struct digest key = cache_key(device, "program", source);
    struct slot *slot;
    pthread_mutex_lock(&programs->lock);
    while ((slot = find_slot(programs, &key))->building)
        pthread_cond_wait(&programs->built, &programs->lock);

    if (!digest_equal(&slot->key, &key) || !slot->program) {
        cl_program evicted = slot->program;
        *slot = (struct slot){key, .building = true};
        pthread_mutex_unlock(&programs->lock);
        if (evicted) clReleaseProgram(evicted);
        cl_program program = load_or_compile(device, source, &key, error);
        pthread_mutex_lock(&programs->lock);
        *slot = (struct slot){key, program};
        pthread_cond_broadcast(&programs->built);
    }
    cl_program program = slot->program;
    slot->used = ++programs->clock;
    if (program) clRetainProgram(program);
    pthread_mutex_unlock(&programs->lock);
    return program;
}

struct kernel *program_kernel(cl_program program, const char *name, struct error *error) {
    cl_int code;
    cl_kernel kernel = clCreateKernel(program, name, &code);
    opencl_check(code, "making a kernel", error);
    return (struct kernel *)kernel;
}

struct kernel *kernel_new(struct device *device, const char *source, const char *name,
                          struct error *error) {
    cl_program program = error->status ? NULL : obtain(device, source, error);
    if (!program) return NULL;
    struct kernel *kernel = program_kernel(program, name, error);
    clReleaseProgram(program);
    return kernel;
}

struct kernel *kernel_copy(const struct kernel *kernel, const char *name, struct error *error) {
    cl_program program = NULL;
    if (error->status) return NULL;
    clGetKernelInfo((cl_kernel)kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), &program, NULL);
    return program_kernel(program, name, error);
}

void kernel_free(struct kernel *kernel) {
    if (kernel) clReleaseKernel((cl_kernel)kernel);
}

void kernel_set_value(struct kernel *kernel, unsigned index, const void *value, size_t size,
                      struct error *error) {
    if (error->status) return;
    opencl_check(clSetKernelArg((cl_kernel)kernel, index, size, value), "setting an argument",
                 error);
}

void kernel_set_memory(struct kernel *kernel, unsigned index, struct memory *memory,
                       struct error *error) {
    if (!error->status) kernel_set_value(kernel, index, &memory->handle, sizeof(cl_mem), error);
}
