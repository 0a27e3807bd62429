// A program from its source: out of memory, else from the disk cache, else compiled.
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/device/compilers.h"
#include "daemon/device/driver_cache.h"
#include "daemon/device/folders.h"
#include "daemon/device/pocl.h"
#include "daemon/device/programs.h"

// Part of every key. Change it when an entry comes to mean something else.
#define CACHE_FORMAT "1"
// Marks a line of inline PTX that only sm_90a accepts: see kernels/nvidia/matmul_wgmma.cl.
#define HOPPER_MARK "//@"

// The disk cache

static struct digest key_of(const struct device *device, const char *kind, const char *options,
                            const char *text) {
    const Cld__Device *description = device->info.description;
    const char *parts[] = {CACHE_FORMAT,
                           kind,
                           description->platform,
                           description->name,
                           description->version,
                           description->driver,
                           options,
                           text};
    struct digest key = {0};
    for (size_t i = 0; i < LENGTH(parts); i++) digest_add(&key, parts[i], strlen(parts[i]));
    return key;
}

struct digest cache_key(const struct device *device, const char *kind, const char *text) {
    return key_of(device, kind, device->build_options, text);
}

struct digest program_key(const struct device *device, const char *source, const char *options) {
    return key_of(device, "program", options, source);
}

bool device_cache_get(struct device *device, const char *key, void *fact, size_t size) {
    struct digest digest = cache_key(device, "fact", key);
    size_t found;
    void *bytes = cache_get(device->cache, &digest, &found);
    bool recalled = bytes && found == size;
    if (recalled) memcpy(fact, bytes, size);
    free(bytes);
    return recalled;
}

void device_cache_put(struct device *device, const char *key, const void *fact, size_t size) {
    struct digest digest = cache_key(device, "fact", key);
    cache_put(device->cache, &digest, fact, size);
}

bool device_can_load(struct device *device, struct error *error) {
    if (device->info.nvidia_capability) folder_make(device->nvidia_folder);
    // A CPU's driver works through files, and says nothing or aborts when it cannot write them.
    return device->info.description->kind != CLD__DEVICE_KIND__DEVICE_KIND_CPU ||
           scratch_check(&device->scratch, error);
}

bool device_can_compile(struct device *device, struct error *error) {
    return (device->info.description->kind != CLD__DEVICE_KIND__DEVICE_KIND_CPU ||
            cache_check(device->cache, error)) &&
           device_can_load(device, error);
}

// The driver's calls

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
              device->info.description->name, opencl_error_name(code), text_string(&log));
    text_deinit(&log);
    clReleaseProgram(program);
    return NULL;
}

static cl_program program_from_source(struct device *device, const char *source,
                                      const char *options, struct error *error) {
    cl_int code;
    cl_program program = clCreateProgramWithSource(device->context, 1, &source, NULL, &code);
    return build(device, program, code, options, error);
}

cl_program build_binary(struct device *device, const void *binary, size_t size, const char *options,
                        struct error *error) {
    cl_int code;
    const unsigned char *bytes = binary;
    cl_program program =
        clCreateProgramWithBinary(device->context, 1, &device->id, &size, &bytes, NULL, &code);
    return build(device, program, code, options, error);
}

struct loaded_program program_from_binary(struct device *device, void *binary, size_t size,
                                          const char *options, struct error *error) {
    if (!device_can_load(device, error)) return (struct loaded_program){0};
    uint64_t number = device->is_pocl ? pocl_rename(binary, size) : 0;
    cl_program program = build_binary(device, binary, size, options, error);
    if (!program && number) pocl_unload(device->scratch.path, number);
    return (struct loaded_program){program, number};
}

struct text program_binary(cl_program program) {
    size_t size = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    char *bytes = allocate(size + 1, 1);
    if (clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL)) size = 0;
    return (struct text){bytes, size, size + 1};
}

// Compiling

// PoCL's files for a build from source are removed at once, so builds take turns. For a source that
// it has seen before, PoCL would count on those files, and leave the machine code out of the
// binary.
const char *source_build_begin(struct device *device, struct arena *arena, const char *options) {
    if (!device->is_pocl) return options;
    pthread_mutex_lock(&device->building);
    return arena_format(arena, "%s -DCLD_BUILD_NUMBER=%" PRIu64, options, ++device->builds);
}

void source_build_end(struct device *device, const struct text *binary) {
    if (!device->is_pocl) return;
    // A binary that cannot be renamed is run from the folder that it was built in.
    device->keeps_builds |= binary->length && !pocl_can_rename(binary->characters, binary->length);
    if (!device->keeps_builds) pocl_unload_builds(device->scratch.path);
    pthread_mutex_unlock(&device->building);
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

struct text compile_to_binary(struct device *device, const char *source, const char *options,
                              struct error *error) {
    struct arena arena = {0};
    options = source_build_begin(device, &arena, options);
    cl_program program = program_from_source(device, source, options, error);
    struct text binary = program ? program_binary(program) : (struct text){0};
    if (program) clReleaseProgram(program);
    source_build_end(device, &binary);
    arena_deinit(&arena);
    if (binary.length && strstr(source, HOPPER_MARK)) retarget_to_hopper(&binary);
    return binary;
}

// Has a helper compile the source, or else load the binary. See compilers_build for the result.
static struct text build_in_helper(struct device *device, const char *source,
                                   ProtobufCBinaryData binary, const char *options,
                                   struct error *error) {
    if (!device->compilers) return (struct text){0};
    Cld__CompileOrder order = CLD__COMPILE_ORDER__INIT;
    order.source = (char *)source;
    order.binary = binary;
    order.options = (char *)options;
    order.load = device->info.nvidia_capability != 0;
    return compilers_build(device->compilers, &order, error);
}

static struct loaded_program compile(struct device *device, const char *source, const char *options,
                                     const struct digest *key, struct error *error) {
    struct loaded_program program = {0};
    struct text binary = build_in_helper(device, source, (ProtobufCBinaryData){0}, options, error);
    if (!error->status && !binary.length) {
        text_deinit(&binary);
        if (device->is_pocl || strstr(source, HOPPER_MARK))
            binary = compile_to_binary(device, source, options, error);
        else if ((program.handle = program_from_source(device, source, options, error)))
            binary = program_binary(program.handle);
    }
    device->compilations += !error->status;
    if (!error->status && !program.handle)
        program = program_from_binary(device, binary.characters, binary.length, options, error);
    if (program.handle && binary.length) {
        driver_cache_note(device, key);
        cache_put(device->cache, key, binary.characters, binary.length);
    }
    text_deinit(&binary);
    return program;
}

// A miss is no error. With `through_helper`, a helper loads the binary first.
static struct loaded_program load(struct device *device, const char *options,
                                  const struct digest *key, bool through_helper,
                                  struct error *error) {
    struct loaded_program program = {0};
    struct error refusal = {0};
    size_t size;
    void *binary = cache_get(device->cache, key, &size);
    if (binary && through_helper) {
        struct text same =
            build_in_helper(device, "", (ProtobufCBinaryData){size, binary}, options, &refusal);
        text_deinit(&same);
    }
    if (binary && !refusal.status && device_can_load(device, error))
        program = program_from_binary(device, binary, size, options, &refusal);
    free(binary);
    if (refusal.status) log_warning("a cached kernel will be rebuilt: %s", refusal.message);
    if (program.handle && through_helper) driver_cache_note(device, key);
    device->cache_loads += program.handle != NULL;
    return program;
}

static bool is_still_wanted(struct error *error) {
    return !requester_current()->cancelled ||
           error_set(error, CLD_CANCELLED, "the client that wanted the kernel has gone");
}

// No thread waits for a slot while it has the claim to a program, or others who want that program
// would wait for its turn instead of their own.
cl_program program_obtain(struct device *device, const char *source, const char *options,
                          struct error *error) {
    struct programs *programs = device->programs;
    struct digest key = program_key(device, source, options);
    if (!is_still_wanted(error) || !programs_make_room(programs, error)) return NULL;
    bool needs_helper = driver_cache_lacks(device, &key);
    struct loaded_program program = {0};
    cl_program handle = programs_claim(programs, &key);
    if (handle) return handle;
    if (!needs_helper) program = load(device, options, &key, false, error);
    if (programs_publish(programs, &key, program) || error->status) return program.handle;

    struct ticket ticket;
    semaphore_acquire(&device->compile_slots, &ticket);
    if (is_still_wanted(error) && device_can_compile(device, error) &&
        !(handle = programs_claim(programs, &key))) {
        if (needs_helper) program = load(device, options, &key, true, error);
        if (!program.handle && !error->status)
            program = compile(device, source, options, &key, error);
        handle = programs_publish(programs, &key, program);
    }
    semaphore_release(&device->compile_slots, &ticket);
    return handle;
}
