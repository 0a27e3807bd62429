#include "daemon/device/program_loader.h"

#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/device/build.h"
#include "daemon/device/cache_keys.h"
#include "daemon/device/compiler_pool.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/driver_cache.h"
#include "daemon/device/loaded_programs.h"

// Has a compiler process compile the source, or else load the binary. compiler_pool_build describes
// the result.
static struct text build_in_compiler(struct device *device, const char *source,
                                     ProtobufCBinaryData binary, const char *options,
                                     struct error *error) {
    if (!device->compilers) return (struct text){0};
    Cld__CompileOrder order = CLD__COMPILE_ORDER__INIT;
    order.source = (char *)source;
    order.binary = binary;
    order.options = (char *)options;
    order.load = device->info.nvidia_capability != 0;
    return compiler_pool_build(device->compilers, &order, error);
}

static struct loaded_program compile(struct device *device, const char *source, const char *options,
                                     const struct digest *key, struct error *error) {
    struct loaded_program program = {0};
    struct text binary =
        build_in_compiler(device, source, (ProtobufCBinaryData){0}, options, error);
    if (!error->status && !binary.length) {
        text_deinit(&binary);
        if (device->is_pocl || needs_retargeting(source))
            binary = compile_to_binary(device, source, options, error);
        else if ((program.handle = program_from_source(device, source, options, error)))
            binary = program_binary(program.handle);
    }
    device->compilations += !error->status;
    if (!error->status && !program.handle)
        program = program_from_binary(device, binary.characters, binary.length, options, error);
    if (program.handle && binary.length) {
        driver_cache_note(device, key);
        disk_cache_put(device->cache, key, binary.characters, binary.length);
    }
    text_deinit(&binary);
    return program;
}

// Loads the program from the disk cache. A miss is no error. With `through_compiler`, a compiler
// process loads the binary first.
static struct loaded_program load_cached(struct device *device, const char *options,
                                         const struct digest *key, bool through_compiler,
                                         struct error *error) {
    struct loaded_program program = {0};
    struct error refusal = {0};
    size_t size;
    void *binary = disk_cache_get(device->cache, key, &size);
    if (binary && through_compiler) {
        struct text unused =
            build_in_compiler(device, "", (ProtobufCBinaryData){size, binary}, options, &refusal);
        text_deinit(&unused);
    }
    if (binary && !refusal.status && device_can_load(device, error))
        program = program_from_binary(device, binary, size, options, &refusal);
    free(binary);
    if (refusal.status) log_warning("a cached kernel will be rebuilt: %s", refusal.message);
    if (program.handle && through_compiler) driver_cache_note(device, key);
    device->cache_loads += program.handle != NULL;
    return program;
}

static bool is_still_wanted(struct error *error) {
    return !requester_current()->cancelled ||
           error_set(error, CLD_CANCELLED, "the client that wanted the kernel has gone");
}

// No thread waits for a permit while it has the claim to a program, or others who want that program
// would wait for this thread's turn instead of their own.
cl_program program_obtain(struct device *device, const char *source, const char *options,
                          struct error *error) {
    struct loaded_programs *programs = device->programs;
    struct digest key = program_key(device, source, options);
    if (!is_still_wanted(error) || !loaded_programs_make_room(programs, error)) return NULL;
    bool needs_compiler = driver_cache_lacks(device, &key);
    struct loaded_program program = {0};
    cl_program handle = loaded_programs_claim(programs, &key);
    if (handle) return handle;
    if (!needs_compiler) program = load_cached(device, options, &key, false, error);
    if (loaded_programs_publish(programs, &key, program) || error->status) return program.handle;

    struct ticket ticket;
    semaphore_acquire(&device->build_permits, &ticket);
    if (is_still_wanted(error) && device_can_compile(device, error) &&
        !(handle = loaded_programs_claim(programs, &key))) {
        if (needs_compiler) program = load_cached(device, options, &key, true, error);
        if (!program.handle && !error->status)
            program = compile(device, source, options, &key, error);
        handle = loaded_programs_publish(programs, &key, program);
    }
    semaphore_release(&device->build_permits, &ticket);
    return handle;
}
