#include "client/cldctl/model.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cld_onnx.h"
#include "client/cldctl/print.h"

static void complain_of_unknown_port(const cld_program *program, port_getter *port_at,
                                     const char *word) {
    char *names;
    size_t size;
    FILE *list = or_die(open_memstream(&names, &size));
    for (size_t i = 0; port_at(program, i); i++)
        fprintf(list, "%s\"%s\"", i ? ", " : "", port_at(program, i)->name);
    fclose(list);
    const char *role = port_at == cld_program_input ? "input" : "output", *end = strrchr(word, '=');
    if (end)
        complain("the model has no %s \"%.*s\"; it has %s", role, (int)(end - word), word,
                 size ? names : "none");
    else
        complain("\"%s\" needs NAME= in front, to say which %s it is; the model has %s", word, role,
                 size ? names : "none");
    free(names);
}

const char *model_split(const cld_program *program, port_getter *port_at, const char *word,
                        size_t *index) {
    const char *value = NULL;
    size_t count = 0;
    for (const cld_port *port; (port = port_at(program, count)); count++) {
        size_t length = strlen(port->name);
        if (strncmp(word, port->name, length) != 0 || word[length] != '=') continue;
        if (value && value > word + length) continue;
        value = word + length + 1;
        *index = count;
    }
    if (!value && count == 1 && !strchr(word, '=')) {
        value = word;
        *index = 0;
    }
    if (!value) complain_of_unknown_port(program, port_at, word);
    return value;
}

// Inputs that are given

static bool read_file(const char *path, const cld_port *port, struct array *array) {
    FILE *file = fopen(path, "rbe");
    if (!file) return complain("%s: %m", path);
    char problem[NPY_PROBLEM_SIZE];
    bool read = npy_read(file, array, problem);
    fclose(file);
    if (!read) return complain("%s: %s", path, problem);
    if (!array->holds_codes) return true;
    array->type = port->type;
    return is_storage_type(port->type) ||
           complain("%s holds a storage type, and input \"%s\" is %s", path, port->name,
                    cld_type_name(port->type));
}

// An empty text is the shape of a scalar.
static bool parse_shape(const char *text, const cld_port *port, struct array *array) {
    array->type = port->type;
    for (const char *rest = text; *rest;) {
        char *end;
        errno = 0;
        int64_t size = strtoll(rest, &end, 10);
        if (!isdigit((unsigned char)*rest) || errno || array->rank == ARRAY_MAX_RANK)
            return complain("\"%s\" is no shape: give sizes with commas between them, as in 1,32",
                            text);
        array->dims[array->rank++] = size;
        rest = end + (*end == ',' || *end == 'x');
    }
    return true;
}

static bool take_words(struct model *model, struct words words,
                       bool (*take)(const char *value, const cld_port *port, struct array *array)) {
    for (size_t i = 0; i < words.count; i++) {
        size_t index = 0;
        const char *value = model_split(model->program, cld_program_input, words.items[i], &index);
        if (!value) return false;
        const cld_port *port = cld_program_input(model->program, index);
        if (model->arrays[index].type) return complain("input \"%s\" is given twice", port->name);
        if (!take(value, port, &model->arrays[index])) return false;
    }
    return true;
}

// Inputs that are made up

// The size that another input has under this name, so that one --shape can stand for several.
static int64_t size_of_named(const struct model *model, const char *name) {
    for (size_t i = 0; *name && i < model->input_count; i++) {
        const cld_port *port = cld_program_input(model->program, i);
        const struct array *array = &model->arrays[i];
        if (!array->type || !port->dim_names || array->rank != port->shape.rank) continue;
        for (int32_t axis = 0; axis < array->rank; axis++)
            if (strcmp(port->dim_names[axis], name) == 0) return array->dims[axis];
    }
    return 1;
}

static bool assume_shape(const struct model *model, const cld_port *port, struct array *array) {
    if (port->shape.rank == CLD_ANY || port->shape.rank > ARRAY_MAX_RANK)
        return complain("the model does not give the shape of input \"%s\": use --shape",
                        port->name);
    for (int32_t axis = 0; axis < port->shape.rank; axis++) {
        int64_t size = port->shape.dims[axis];
        array->dims[axis] =
            size != CLD_ANY ? size
                            : size_of_named(model, port->dim_names ? port->dim_names[axis] : "");
    }
    array->rank = port->shape.rank;
    array->type = port->type;
    return true;
}

// Reals lie in [0.25, 1), where roots and logarithms are defined. Integers are 1, which suits both
// indices and masks. The code 1 is a positive number in every storage type.
static uint64_t make_up_bits(cld_type type, unsigned short seed[3]) {
    if (is_storage_type(type)) return 1;
    static const struct {
        uint64_t quarter, one;
    } reals[] = {[CLD_F16] = {0x3400, 0x3C00},
                 [CLD_BF16] = {0x3E80, 0x3F80},
                 [CLD_F32] = {0x3E800000, 0x3F800000},
                 [CLD_F64] = {0x3FD0000000000000, 0x3FF0000000000000}};
    uint64_t span = reals[type].one - reals[type].quarter;
    return span ? reals[type].quarter + (uint64_t)(erand48(seed) * (double)span) : 1;
}

static bool make_up_elements(const cld_port *port, struct array *array, unsigned short seed[3]) {
    int64_t bytes = array_bytes(array->type, array_shape(array));
    char *elements = bytes >= 0 ? malloc((size_t)bytes + 1) : NULL;
    if (!elements) return complain("input \"%s\" is too large", port->name);
    size_t size = cld_type_size(array->type);
    for (size_t offset = 0; offset < (size_t)bytes; offset += size) {
        uint64_t bits = make_up_bits(array->type, seed);
        memcpy(elements + offset, &bits, size);
    }
    array->elements = elements;
    return true;
}

static bool bind_inputs(struct model *model, unsigned takes) {
    bool make_up = takes & TAKES_SHAPES, publishes = takes & TAKES_ACCESS;
    unsigned short seed[3] = {1, 2, 3};
    size_t count = 0;
    for (size_t i = 0; i < model->input_count; i++) {
        const cld_port *port = cld_program_input(model->program, i);
        struct array *array = &model->arrays[i];
        if (!array->type && port->default_value) continue;
        if (!array->type && !make_up)
            return complain("input \"%s\" is missing: add --input %s=FILE.npy", port->name,
                            port->name);
        // `cldctl load` needs no inputs. It uses them only to warm the model up, if it can.
        if (!array->type && port->shape.rank == CLD_ANY && publishes) return true;
        if (!array->type && !assume_shape(model, port, array)) return false;
        if (!array->elements && !make_up_elements(port, array, seed)) return false;
        model->bindings[count++] =
            (cld_binding){port->name, cld_host(array->type, array_shape(array), array->elements)};
    }
    model->inputs = cld_bind(count, model->bindings);
    return true;
}

cld_program *model_open(cld_client *client, const struct options *options) {
    return options->model ? cld_onnx_load(client, options->model, &options->load)
                          : cld_open_program_of(client, options->owner, options->name);
}

bool model_init(struct model *model, cld_client *client, const struct options *options) {
    *model = (struct model){.program = model_open(client, options)};
    if (cld_program_status(model->program) != CLD_OK)
        return complain("%s", cld_program_error(model->program));
    while (cld_program_input(model->program, model->input_count)) model->input_count++;
    model->arrays = allocate(model->input_count, sizeof *model->arrays);
    model->bindings = allocate(model->input_count, sizeof *model->bindings);
    return take_words(model, options->inputs, read_file) &&
           take_words(model, options->shapes, parse_shape) &&
           bind_inputs(model, options->command->takes);
}

void model_deinit(struct model *model) {
    for (size_t i = 0; i < model->input_count; i++) free(model->arrays[i].elements);
    free(model->arrays);
    free(model->bindings);
    cld_program_free(model->program);
}

bool model_await(cld_job *job) {
    while (cld_wait(job, CLD_FOREVER) == CLD_INTERRUPTED) continue;
    return cld_job_status(job) == CLD_OK || complain("%s", cld_job_error(job));
}
