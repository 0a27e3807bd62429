#include "client/lib/call.h"

#include <string.h>

#include "client/lib/program.h"
#include "client/lib/submit.h"

enum { MAX_RANGE_RANK = 3 };

cld_range cld_range_of(size_t rank, const int64_t *global) {
    cld_range range = {rank <= MAX_RANGE_RANK && global ? (uint32_t)rank : 0};
    for (uint32_t i = 0; i < range.rank; i++) range.global[i] = global[i];
    return range;
}

size_t range_local_rank(const cld_range *range) {
    return range->local[0] || range->local[1] || range->local[2] ? range->rank : 0;
}

cld_argument cld_in(cld_data data) { return (cld_argument){ARGUMENT(READ), .data = data}; }

cld_argument cld_inout(cld_data data) {
    return (cld_argument){data.place == CLD_PLACE_HOST ? ARGUMENT(RETURN) : ARGUMENT(WRITE),
                          .data = data};
}

cld_argument cld_out(cld_type type, cld_shape shape) {
    return (cld_argument){ARGUMENT(RETURN), .data = {CLD_PLACE_NONE, type, shape}};
}

cld_argument cld_image(cld_argument argument, uint32_t flags) {
    argument.flags = flags;
    return argument;
}

cld_argument cld_sampler(uint32_t flags) { return (cld_argument){ARGUMENT(SAMPLER), flags}; }
cld_argument cld_local(size_t bytes) { return (cld_argument){ARGUMENT(LOCAL), .number = bytes}; }
cld_argument cld_by_value(cld_data data) { return (cld_argument){ARGUMENT(VALUE), .data = data}; }

static cld_argument scalar(cld_type type, const void *value) {
    cld_argument argument = {ARGUMENT(VALUE), .data.type = type};
    memcpy(&argument.number, value, cld_type_size(type));
    return argument;
}

cld_argument cld_int(int32_t value) { return scalar(CLD_I32, &value); }
cld_argument cld_uint(uint32_t value) { return scalar(CLD_U32, &value); }
cld_argument cld_float(float value) { return scalar(CLD_F32, &value); }

cld_arguments cld_arguments_of(size_t count, const cld_argument *items) {
    return (cld_arguments){count, items};
}

bool arguments_add(struct operands *operands, const char *name, const cld_argument *argument,
                   Cld__Argument ***field, size_t *count) {
    struct arena *arena = &operands->arena;
    Cld__Argument *message = ARENA_NEW(arena, Cld__Argument, 1);
    cld_data given = argument_data(argument), *data = ARENA_COPY(arena, &given, 1);
    if (!message || !data || !arena_append(arena, field, count, message)) return false;
    cld__argument__init(message);
    message->kind = (Cld__Argument__Kind)argument->kind;
    message->flags = argument->flags;
    if (argument->kind == ARGUMENT(LOCAL)) message->bytes = argument->number;
    if (argument->kind == ARGUMENT(LOCAL) || argument->kind == ARGUMENT(SAMPLER)) return true;

    enum operand_role role = argument->kind == ARGUMENT(WRITE) ? OPERAND_BOTH : OPERAND_INPUT;
    if (argument->kind == ARGUMENT(RETURN) && data->place == CLD_PLACE_NONE) {
        data->place = CLD_PLACE_HOST;
        role = OPERAND_SHAPE;
    }
    return (message->operand = operands_add(operands, role, name, data));
}

cld_job *cld_call(cld_program *program, const char *kernel, cld_range range,
                  cld_arguments arguments, const cld_job_options *options) {
    struct submission submission;
    if (!program || !submission_begin(&submission, program->client, options)) return NULL;
    struct error *error = &submission.job->error;
    Cld__Call call = CLD__CALL__INIT;
    submission.message.work_case = CLD__SUBMIT__WORK_CALL;
    submission.message.call = &call;
    submission.origin = &program->remote;
    submission_use_program(&submission, program, &call.program);
    if (range.rank > MAX_RANGE_RANK) error_set(error, CLD_INVALID, "a range has 1 to 3 sizes");
    if (arguments.count && !arguments.items)
        error_set(error, CLD_INVALID, "the arguments are NULL");

    call.kernel = arena_text(&submission.operands.arena, kernel);
    call.global = range.global, call.local = range.local, call.offset = range.offset;
    call.n_global = range.rank;
    call.n_offset = range.offset[0] || range.offset[1] || range.offset[2] ? range.rank : 0;
    call.n_local = range_local_rank(&range);
    const cld_kernel_info *info = cld_program_kernel(program, kernel);
    for (size_t i = 0; arguments.items && i < arguments.count && !error->status; i++)
        arguments_add(&submission.operands,
                      info && i < info->parameter_count ? info->parameters[i]->name : "?",
                      &arguments.items[i], &call.arguments, &call.n_arguments);
    return submission_finish(&submission);
}
