#include "daemon/device/module.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/device/build.h"
#include "daemon/device/cache_keys.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/loaded_programs.h"
#include "daemon/device/preamble.h"
#include "proto/unpack.h"

enum { MAX_LOG = 256 << 10, MAX_KERNELS = 4096, NAME_SIZE = 512 };

// Signatures

static void read_type(Cld__Parameter *parameter) {
    static const char *const names[] = {
        [CLD_I8] = "char",  [CLD_U8] = "uchar",  [CLD_I16] = "short", [CLD_U16] = "ushort",
        [CLD_I32] = "int",  [CLD_U32] = "uint",  [CLD_I64] = "long",  [CLD_U64] = "ulong",
        [CLD_F16] = "half", [CLD_F32] = "float", [CLD_F64] = "double"};
    for (size_t type = 0; type < LENGTH(names); type++) {
        if (!names[type] || strncmp(parameter->type_name, names[type], strlen(names[type])) != 0)
            continue;
        char *rest;
        unsigned long width = strtoul(parameter->type_name + strlen(names[type]), &rest, 10);
        if (rest[strspn(rest, " *")]) continue;
        parameter->type = (Cld__Type)type;
        parameter->width = (uint32_t)MAX(width, 1);
    }
}

static char *parameter_text(struct arena *arena, cl_kernel kernel, cl_uint index,
                            cl_kernel_arg_info what) {
    char text[NAME_SIZE] = "";
    clGetKernelArgInfo(kernel, index, what, sizeof text - 1, text, NULL);
    sanitize_line(text);
    return arena_format(arena, "%s", text);
}

static Cld__Parameter *describe_parameter(struct arena *arena, cl_kernel kernel, cl_uint index,
                                          struct error *error) {
    Cld__Parameter *parameter = ARENA_NEW(arena, Cld__Parameter, 1);
    cld__parameter__init(parameter);
    cl_kernel_arg_address_qualifier space = 0;
    opencl_check(clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space,
                                    &space, NULL),
                 "reading a kernel's signature", error);
    parameter->name = parameter_text(arena, kernel, index, CL_KERNEL_ARG_NAME);
    parameter->type_name = parameter_text(arena, kernel, index, CL_KERNEL_ARG_TYPE_NAME);
    read_type(parameter);
    cl_kernel_arg_access_qualifier access = CL_KERNEL_ARG_ACCESS_NONE;
    clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ACCESS_QUALIFIER, sizeof access, &access, NULL);
    if (access != CL_KERNEL_ARG_ACCESS_NONE) parameter->kind = CLD__PARAMETER__KIND__KIND_IMAGE;
    else if (strcmp(parameter->type_name, "sampler_t") == 0)
        parameter->kind = CLD__PARAMETER__KIND__KIND_SAMPLER;
    else if (space == CL_KERNEL_ARG_ADDRESS_LOCAL)
        parameter->kind = CLD__PARAMETER__KIND__KIND_LOCAL;
    else if (space != CL_KERNEL_ARG_ADDRESS_PRIVATE)
        parameter->kind = CLD__PARAMETER__KIND__KIND_BUFFER;
    return parameter;
}

static uint64_t group_number(const struct device *device, cl_kernel kernel,
                             cl_kernel_work_group_info what) {
    uint64_t number = 0;
    clGetKernelWorkGroupInfo(kernel, device->id, what, sizeof number, &number, NULL);
    return number;
}

static Cld__Kernel *describe_kernel(struct arena *arena, const struct device *device,
                                    cl_kernel kernel, struct error *error) {
    Cld__Kernel *info = ARENA_NEW(arena, Cld__Kernel, 1);
    cld__kernel__init(info);
    char name[NAME_SIZE] = "";
    cl_uint count = 0;
    clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name - 1, name, NULL);
    clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    info->name = arena_format(arena, "%s", name);
    info->parameters = ARENA_NEW(arena, Cld__Parameter *, count);
    for (; info->n_parameters < count; info->n_parameters++)
        info->parameters[info->n_parameters] =
            describe_parameter(arena, kernel, (cl_uint)info->n_parameters, error);
    info->max_group_size = group_number(device, kernel, CL_KERNEL_WORK_GROUP_SIZE);
    info->group_size_multiple =
        group_number(device, kernel, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE);
    info->local_memory = group_number(device, kernel, CL_KERNEL_LOCAL_MEM_SIZE);
    return info;
}

static void describe_kernels(struct arena *arena, const struct device *device, cl_program program,
                             Cld__Build *build, struct error *error) {
    cl_kernel *kernels = ARENA_NEW(arena, cl_kernel, MAX_KERNELS);
    cl_uint count = 0;
    if (!opencl_check(clCreateKernelsInProgram(program, MAX_KERNELS, kernels, &count),
                      "listing the kernels", error))
        return;
    if (!count) error_set(error, CLD_INVALID, "the source has no kernel");
    build->kernels = ARENA_NEW(arena, Cld__Kernel *, count);
    for (; build->n_kernels < count; build->n_kernels++) {
        build->kernels[build->n_kernels] =
            describe_kernel(arena, device, kernels[build->n_kernels], error);
        clReleaseKernel(kernels[build->n_kernels]);
    }
}

// Compiling

struct module_builder {
    struct device *device;
    const Cld__Source *source;
    const char *options;
    const char *prefix; // Of the paths that the source's headers are written to.
    size_t define_lines;
    struct arena arena;
    struct error *error;
};

static char *log_of(struct module_builder *builder, cl_program program) {
    struct text raw = program_log(builder->device, program), log = {0};
    remap_build_log(&log, builder->source,
                    arena_format(&builder->arena, "%.*s", MAX_LOG, text_string(&raw)),
                    builder->prefix, builder->define_lines);
    char *kept = arena_format(&builder->arena, "%.*s", MAX_LOG, text_string(&log));
    text_deinit(&raw);
    text_deinit(&log);
    sanitize_lines(kept);
    return kept;
}

// Sets the error for a failed build, with the log's first error in its message.
static void report_failure(struct module_builder *builder, const char *log, cl_int code) {
    const Cld__Device *device = builder->device->info.description;
    const char *first = strstr(log, "error");
    while (first && first > log && first[-1] != '\n') first--;
    if (!first) first = log;
    int length = (int)strcspn(first, "\n");
    const char *extension = missing_extension(&builder->arena, log, device->extensions);
    if (code == CL_INVALID_BUILD_OPTIONS)
        error_set(builder->error, CLD_INVALID, "%s does not take the build options \"%s\"",
                  device->name, builder->source->options);
    else if (extension)
        error_set(builder->error, CLD_UNSUPPORTED,
                  "the source needs the extension %s, which %s lacks: %.*s", extension,
                  device->name, length, first);
    else if (code == CL_BUILD_PROGRAM_FAILURE)
        error_set(builder->error, CLD_INVALID, "the source does not build: %.*s", length, first);
    opencl_check(code, "building the source", builder->error);
}

static void save_header(struct module_builder *builder, size_t index, const char *prefix) {
    const Cld__Property *header = builder->source->headers[index];
    struct text text = {0};
    preamble_add_file(&text, builder->source, header->key, header->value, prefix);
    FILE *file = fopen(arena_format(&builder->arena, "%s%zu", prefix, index), "we");
    bool written = file && fputs(text_string(&text), file) >= 0;
    if (!file || fclose(file) || !written)
        error_set(builder->error, CLD_BUSY,
                  "cannot write a header among the daemon's temporary files: %m");
    text_deinit(&text);
}

// Returns the program even if it did not build, for the sake of its log.
static cl_program compile(struct module_builder *builder, const struct digest *key,
                          const char *options, cl_int *code) {
    static atomic_uint serial;
    struct device *device = builder->device;
    const Cld__Source *source = builder->source;
    // A driver's own cache may not look into headers, so their paths hold a part of the source's
    // digest.
    const char *prefix =
        arena_format(&builder->arena, "%s/header-%u-", device->scratch.path, serial++);
    for (size_t i = 0; i < 8; i++)
        prefix = arena_format(&builder->arena, "%s%02x", prefix, key->bytes[i]);
    struct text text = {0};
    preamble_add_defines(&text, source, device->info.description->extensions, builder->error);
    builder->prefix = prefix;
    for (size_t i = 0; i < text.length; i++) builder->define_lines += text.characters[i] == '\n';
    preamble_add_file(&text, source, source_name(source), source->text, prefix);
    for (size_t i = 0; i < source->n_headers; i++) save_header(builder, i, prefix);

    cl_program program = NULL;
    if (!builder->error->status)
        program = clCreateProgramWithSource(device->context, 1, (const char *[]){text.characters},
                                            NULL, code);
    if (program) *code = clBuildProgram(program, 1, &device->id, options, NULL, NULL);
    for (size_t i = 0; i < source->n_headers; i++)
        unlink(arena_format(&builder->arena, "%s%zu", prefix, i));
    text_deinit(&text);
    return program;
}

// Loads the binary. With PoCL, loaded_programs.h then removes its files once the module has gone.
static cl_program load(struct module_builder *builder, const Cld__Build *build,
                       struct error *error) {
    struct device *device = builder->device;
    struct loaded_program program =
        program_from_binary(device, build->binary.data, build->binary.len, builder->options, error);
    return device->is_pocl ? loaded_programs_publish(device->programs, NULL, program)
                           : program.handle;
}

static cl_program build_from_source(struct module_builder *builder, const struct digest *key,
                                    struct module *module) {
    Cld__Build build = CLD__BUILD__INIT;
    cl_int code = CL_SUCCESS;
    struct device *device = builder->device;
    const char *options = source_build_begin(device, &builder->arena, builder->options);
    cl_program program = compile(builder, key, options, &code);
    if (program) build.log = log_of(builder, program);
    if (code) report_failure(builder, build.log, code);
    if (!builder->error->status)
        describe_kernels(&builder->arena, builder->device, program, &build, builder->error);
    struct text binary = builder->error->status ? (struct text){0} : program_binary(program);
    build.binary = (ProtobufCBinaryData){binary.length, (uint8_t *)binary.characters};
    if (program && device->is_pocl) clReleaseProgram(program);
    source_build_end(device, &binary);
    if (device->is_pocl)
        program = builder->error->status ? NULL : load(builder, &build, builder->error);

    uint8_t *packed = ARENA_NEW(&builder->arena, uint8_t, cld__build__get_packed_size(&build));
    size_t size = cld__build__pack(&build, packed);
    if (binary.length) disk_cache_put(builder->device->cache, key, packed, size);
    text_deinit(&binary);
    module->build = message_unpack_trusted(&cld__build__descriptor, packed, size);
    builder->device->compilations++;
    return program;
}

// Loads the module from the disk cache. NULL for a miss.
static cl_program load_cached(struct module_builder *builder, const struct digest *key,
                              struct module *module) {
    size_t size;
    uint8_t *packed = disk_cache_get(builder->device->cache, key, &size);
    Cld__Build *build =
        packed ? message_unpack_trusted(&cld__build__descriptor, packed, size) : NULL;
    free(packed);
    cl_program program = build ? load(builder, build, &(struct error){0}) : NULL;
    if (program) module->build = build;
    else message_free(build);
    builder->device->cache_loads += program != NULL;
    return program;
}

static bool mentions_printf(const Cld__Source *source) {
    bool found = strstr(source->text, "printf") || strstr(source->options, "printf");
    for (size_t i = 0; i < source->n_headers; i++)
        found |= strstr(source->headers[i]->value, "printf") != NULL;
    for (size_t i = 0; i < source->n_defines; i++)
        found |= strstr(source->defines[i], "printf") != NULL;
    return found;
}

struct module *module_new(struct device *device, const Cld__Source *source, struct error *error) {
    struct module *module = allocate(1, sizeof *module);
    *module =
        (struct module){.prints = mentions_printf(source) || device->info.is_simulator, device};
    struct module_builder builder = {device, source, .error = error};
    builder.options = arena_format(&builder.arena, "-cl-kernel-arg-info %s", source->options);
    uint8_t *packed = ARENA_NEW(&builder.arena, uint8_t, cld__source__get_packed_size(source));
    struct digest key = cache_key(device, "module", "");
    digest_add(&key, packed, cld__source__pack(source, packed));

    bool may_build = check_build_options(source->options, error) &&
                     device_can_compile(device, error) &&
                     loaded_programs_make_room(device->programs, error);
    cl_program program = may_build ? load_cached(&builder, &key, module) : NULL;
    if (!program) program = build_from_source(&builder, &key, module);

    module->kernels = allocate(module->build->n_kernels, sizeof(struct kernel *));
    for (size_t i = 0; i < module->build->n_kernels && !error->status; i++)
        module->kernels[i] = program_kernel(program, module->build->kernels[i]->name, error);
    if (program) clReleaseProgram(program);
    arena_deinit(&builder.arena);
    return module;
}

void module_free(struct module *module) {
    if (!module) return;
    for (size_t i = 0; i < module->build->n_kernels; i++) kernel_free(module->kernels[i]);
    free(module->kernels);
    message_free(module->build);
    free(module);
}
