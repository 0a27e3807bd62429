// cldctl inspect: what a model takes and gives, and whether it can run.
#include "client/cldctl/commands.h"
#include "client/cldctl/model.h"
#include "client/cldctl/print.h"

// A dimension is its size, else its name, else null.
static cJSON *dimension_to_json(const cld_port *port, int32_t axis) {
    if (port->shape.dims[axis] != CLD_ANY)
        return cJSON_CreateNumber((double)port->shape.dims[axis]);
    bool named = port->dim_names && *port->dim_names[axis];
    return named ? cJSON_CreateString(port->dim_names[axis]) : cJSON_CreateNull();
}

static void add_ports(cJSON *list, const cld_program *program, port_getter *port_at) {
    const cld_port *port;
    for (size_t i = 0; (port = port_at(program, i)); i++) {
        cJSON *object = json_append_object(list);
        cJSON_AddStringToObject(object, "name", port->name);
        cJSON_AddStringToObject(object, "type", cld_type_name(port->type));
        cJSON *shape = port->shape.rank == CLD_ANY ? cJSON_AddNullToObject(object, "shape")
                                                   : cJSON_AddArrayToObject(object, "shape");
        for (int32_t axis = 0; axis < port->shape.rank; axis++)
            cJSON_AddItemToArray(shape, dimension_to_json(port, axis));
        if (port->default_value) cJSON_AddTrueToObject(object, "optional");
    }
}

static cJSON *program_to_json(const cld_program *program) {
    cJSON *json = or_die(cJSON_CreateObject());
    add_ports(or_die(cJSON_AddArrayToObject(json, "inputs")), program, cld_program_input);
    add_ports(or_die(cJSON_AddArrayToObject(json, "outputs")), program, cld_program_output);
    cJSON *metadata = cJSON_AddObjectToObject(json, "metadata");
    const char *key;
    for (size_t i = 0; (key = cld_program_metadata_key(program, i)); i++)
        cJSON_AddStringToObject(metadata, key, cld_program_metadata(program, key));
    bool can_run = cld_program_status(program) == CLD_OK;
    cJSON_AddBoolToObject(json, "can_run", can_run);
    if (can_run) {
        cJSON_AddStringToObject(json, "device", cld_program_device(program)->name);
        cJSON_AddStringToObject(json, "digest", cld_program_digest(program));
    } else {
        cJSON_AddStringToObject(json, "status", cld_status_name(cld_program_status(program)));
        cJSON_AddStringToObject(json, "error", cld_program_error(program));
    }
    return json;
}

static void print_ports(const char *role, const cld_program *program, port_getter *port_at) {
    const cld_port *port;
    for (size_t i = 0; (port = port_at(program, i)); i++) {
        print_text("%-9s%s: ", role, port->name);
        print_type(port->type, port->shape, port->dim_names);
        puts(port->default_value ? " (optional)" : "");
    }
}

static void print_program(const cld_program *program) {
    print_ports("input", program, cld_program_input);
    print_ports("output", program, cld_program_output);
    const char *key;
    for (size_t i = 0; (key = cld_program_metadata_key(program, i)); i++) {
        print_text("metadata %s: %s", key, cld_program_metadata(program, key));
        putchar('\n');
    }
    if (cld_program_status(program) != CLD_OK) return;
    print_text("digest   %s", cld_program_digest(program));
    print_lines("\nIt can run on %s.\n", cld_program_device(program)->name);
}

bool command_inspect(cld_client *client, const struct options *options) {
    cld_program *program = model_open(client, options);
    if (options->json) print_json(program_to_json(program));
    else print_program(program);
    fflush(stdout);
    bool can_run = cld_program_status(program) == CLD_OK ||
                   complain("cannot run: %s", cld_program_error(program));
    cld_program_free(program);
    return can_run;
}
