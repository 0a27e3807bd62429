// Programs that are built from OpenCL C.
#include <string.h>

#include "client/lib/arguments.h"
#include "client/lib/client.h"
#include "client/lib/program.h"
#include "proto/unpack.h"

// The source may have bytes that are not UTF-8. They are sent as \xNN, which means the same in
// OpenCL C's comments and string literals.
static void describe_source(struct arena *arena, Cld__Source *source, const char *text,
                            const cld_build_options *options) {
    if (!text || (options->define_count && !options->defines) ||
        (options->header_count && !options->headers)) {
        error_set(arena->error, CLD_INVALID, "the source, its defines or its headers are NULL");
        return;
    }
    source->text = arena_text(arena, text);
    source->file_name = arena_text(arena, options->file_name);
    source->options = arena_text(arena, options->options);
    for (size_t i = 0; i < options->define_count; i++)
        arena_append(arena, &source->defines, &source->n_defines,
                     arena_text(arena, options->defines[i]));
    for (size_t i = 0; i < options->header_count; i++) {
        Cld__Property header = {PROTOBUF_C_MESSAGE_INIT(&cld__property__descriptor),
                                arena_text(arena, options->headers[i].name),
                                arena_text(arena, options->headers[i].text)};
        arena_append(arena, &source->headers, &source->n_headers, ARENA_COPY(arena, &header, 1));
    }
}

cld_program *cld_build(cld_client *client, const char *source, const cld_build_options *options) {
    cld_program *program = client ? program_new(client) : NULL;
    if (!program) return NULL;
    cld_build_options known;
    if (!options_read(&known, sizeof known, options) || known.reserved)
        error_set(&program->error, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_build_options));
    struct arena arena = {.error = &program->error};
    Cld__Source message = CLD__SOURCE__INIT, *sources[] = {&message};
    Cld__Graph graph = {PROTOBUF_C_MESSAGE_INIT(&cld__graph__descriptor), .n_sources = 1, sources};
    describe_source(&arena, &message, source, &known);
    if (!program->error.status && !(program->load.graph = message_copy(&graph.base)))
        error_no_memory(&program->error);
    arena_deinit(&arena);
    program->pinned = known.device && *known.device;
    if (!program->error.status) program_open_first(program, known.device);
    return program;
}

static const cld_parameter *const *keep_parameters(struct arena *arena, const Cld__Kernel *kernel) {
    const cld_parameter **parameters =
        ARENA_NEW(arena, const cld_parameter *, kernel->n_parameters);
    for (size_t i = 0; parameters && i < kernel->n_parameters; i++) {
        const Cld__Parameter *wire = kernel->parameters[i];
        cld_parameter parameter = {sizeof parameter,
                                   (int32_t)wire->kind,
                                   arena_text(arena, wire->name),
                                   arena_text(arena, wire->type_name),
                                   (cld_type)wire->type,
                                   wire->width};
        parameters[i] = ARENA_COPY(arena, &parameter, 1);
    }
    return parameters;
}

void program_keep_build(cld_program *program, const Cld__Loaded *answer) {
    struct arena *arena = &program->arena;
    program->log = arena_text(arena, answer->build_log);
    program->kernels = ARENA_NEW(arena, cld_kernel_info, answer->n_kernels);
    program->kernel_count = answer->n_kernels;
    for (size_t i = 0; program->kernels && i < answer->n_kernels; i++) {
        const Cld__Kernel *kernel = answer->kernels[i];
        program->kernels[i] = (cld_kernel_info){sizeof(cld_kernel_info),
                                                (uint32_t)kernel->n_parameters,
                                                arena_text(arena, kernel->name),
                                                keep_parameters(arena, kernel),
                                                kernel->max_group_size,
                                                kernel->group_size_multiple,
                                                kernel->local_memory};
    }
}

const char *cld_program_log(const cld_program *program) {
    return program && program->log ? program->log : "";
}

const cld_kernel_info *cld_program_kernel_at(const cld_program *program, size_t index) {
    return program && index < program->kernel_count ? &program->kernels[index] : NULL;
}

const cld_kernel_info *cld_program_kernel(const cld_program *program, const char *name) {
    const cld_kernel_info *kernel;
    for (size_t i = 0; name && (kernel = cld_program_kernel_at(program, i)); i++)
        if (strcmp(kernel->name, name) == 0) return kernel;
    return NULL;
}
