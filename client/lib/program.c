#include "client/lib/program.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/arguments.h"
#include "client/lib/client.h"
#include "client/lib/graph.h"
#include "client/lib/owner.h"
#include "client/lib/upload.h"
#include "proto/unpack.h"

// Loading

static bool place_on_several(cld_program *program, uint32_t indices[MAX_DEVICES],
                             struct error *error) {
    uint64_t chosen = devices_select_all(&program->client->devices, program->devices, error);
    size_t count = 0;
    for (uint32_t index = 0; index < MAX_DEVICES; index++)
        if (chosen >> index & 1) indices[count++] = index;
    if (!count) return false;
    program->device = devices_at(&program->client->devices, program->load.device = indices[0]);
    program->load.more_devices = indices + 1;
    program->load.n_more_devices = count - 1;
    return true;
}

static bool place_on_one(cld_program *program, struct error *error) {
    const struct devices *devices = &program->client->devices;
    const cld_device *device = devices_recognise(devices, program->device);
    if (!device && program->pinned)
        return error_set(error, CLD_UNSUPPORTED, "the daemon no longer has %s",
                         program->device->name);
    if (!device) device = devices_select(devices, NULL, error);
    if (!device) return false;
    program->device = device;
    program->load.device = (uint32_t)device->index;
    return true;
}

// `blob` has a handle if the constants were uploaded.
static bool send_load(cld_program *program, struct remote *blob, struct error *error) {
    uint32_t indices[MAX_DEVICES];
    if (program->load.graph && !(program->devices ? place_on_several(program, indices, error)
                                                  : place_on_one(program, error)))
        return false;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_LOAD;
    request.load = &program->load;
    program->load.blobs = &blob->handle;
    program->load.n_blobs = blob->handle != 0;
    if (!connection_create(program->client, &program->remote, &program->load.handle, &request,
                           program->constants, error))
        return false;
    if (blob->handle) handles_withdraw(&program->client->handles, blob); // The Load releases it.
    message_free(program->answer);
    program->answer = NULL;
    connection_flush(program->client);
    return true;
}

// A daemon trusts only a sealed memfd.
static bool bring_constants_back(cld_program *program, struct error *error) {
    int fd = memfd_copy_of(program->constants, error);
    if (fd < 0) return false;
    close(program->constants);
    program->constants = fd;
    program->in_file = false;
    return true;
}

static bool begin_load(cld_program *program, struct error *error) {
    if (program->in_file && !bring_constants_back(program, error)) return false;
    cld_client *client = program->client;
    struct remote blob = {REMOTE_BLOB};
    bool uploads = program->constants >= 0 && connection_is_remote(&client->connection);
    // During an upload, another thread may do the same and finish first.
    bool begun = (!uploads || upload_blob(client, &blob, program->constants, error)) &&
                 (program->remote.handle || send_load(program, &blob, error));
    handles_release(&client->handles, &blob);
    return begun;
}

void spell_digest(char text[DIGEST_TEXT_SIZE], ProtobufCBinaryData digest) {
    for (size_t i = 0; i < digest.len && i < DIGEST_SIZE; i++)
        snprintf(&text[2 * i], sizeof "00", "%02x", digest.data[i]);
}

// Each time that a name is opened, it may lead to another program, on other devices.
static void note_version(cld_program *program, const Cld__Loaded *answer) {
    if (!program->load.graph)
        program->device = devices_at(&program->client->devices, answer->device);
    if (answer->digest.len != DIGEST_SIZE ||
        memcmp(program->digest, answer->digest.data, DIGEST_SIZE) == 0)
        return;
    memcpy(program->digest, answer->digest.data, DIGEST_SIZE);
    spell_digest(program->digest_text, answer->digest);
    if (!program->load.graph)
        program->load.digest = (ProtobufCBinaryData){DIGEST_SIZE, program->digest};
}

bool program_take_answer(cld_client *client, Cld__Loaded **loaded) {
    cld_program *program = handles_find(&client->handles, (*loaded)->handle, REMOTE_PROGRAM);
    if (!program || program->answer) return false;
    program->answer = *loaded;
    *loaded = NULL;
    // Without a handle, the next job tries again: the cause may have passed by then.
    if (program->answer->status) handles_release(&client->handles, &program->remote);
    else note_version(program, program->answer);
    return true;
}

void program_take_weight_file(cld_client *client, const Cld__WeightFile *file, int fd) {
    cld_program *program = handles_find(&client->handles, file->program, REMOTE_PROGRAM);
    if (program && program->constants >= 0 && file->digest.len == DIGEST_SIZE &&
        memcmp(program->digest, file->digest.data, DIGEST_SIZE) == 0)
        program->in_file |= dup3(fd, program->constants, O_CLOEXEC) >= 0;
}

static bool is_settled(const cld_client *client, const void *subject) {
    (void)client;
    const cld_program *program = subject;
    return program->answer || !program->remote.handle;
}

bool program_open(cld_program *program, struct error *error) {
    if (!program->remote.handle && !begin_load(program, error)) return false;
    wait_until(program->client, is_settled, program, CLD_FOREVER);
    if (program->remote.handle) return true;
    const Cld__Loaded *answer = program->answer;
    if (!answer || !answer->status) return connection_lost(program->client, error);
    return error_set(error, (cld_status)answer->status, "%s", answer->message);
}

static bool take_batching(cld_program *program, const cld_load_options *options) {
    struct arena *arena = &program->arena;
    Cld__Load *load = &program->load;
    if (options->batching < CLD_BATCHING_AUTO || options->batching > CLD_BATCHING_OFF)
        return error_set(&program->error, CLD_INVALID, "%lld is no kind of batching",
                         (long long)options->batching);
    if (options->filler_count && !options->fillers)
        return error_set(&program->error, CLD_INVALID, "the fillers are NULL");
    load->batching = (Cld__Batching)options->batching;
    load->padded_dimension = arena_text(arena, options->padded_dimension);
    for (size_t i = 0; i < options->filler_count; i++) {
        Cld__Filler *filler = ARENA_NEW(arena, Cld__Filler, 1);
        if (!filler || !arena_append(arena, &load->fillers, &load->n_fillers, filler)) return false;
        cld__filler__init(filler);
        filler->input = arena_text(arena, options->fillers[i].input);
        filler->value = options->fillers[i].value;
    }
    return program->error.status == CLD_OK;
}

static bool take_source(cld_program *program, cld_graph *graph, const cld_load_options *options) {
    struct error *error = &program->error;
    if (graph->current->outer) return error_set(error, CLD_INVALID, "a block was never ended");
    if (options->precision < CLD_PRECISION_EXACT || options->precision > CLD_PRECISION_F16)
        return error_set(error, CLD_INVALID, "%d is no precision", options->precision);
    if (options->matmul < CLD_MATMUL_DEFAULT || options->matmul > CLD_MATMUL_CLBLAST)
        return error_set(error, CLD_INVALID, "%d is no choice of matrix product", options->matmul);
    program->pinned = options->device && *options->device;
    if (options->devices && *options->devices) {
        if (program->pinned)
            return error_set(error, CLD_INVALID, "a program takes a device or devices, not both");
        program->devices = arena_text(&program->arena, options->devices);
    }
    if (!take_batching(program, options)) return false;
    program->load.precision = (Cld__Precision)options->precision;
    program->load.matmul = (Cld__Matmul)options->matmul;
    program->load.deterministic = options->deterministic != 0;
    // A copy, since the caller may go on to extend or free the graph.
    program->load.graph = message_copy(&graph->message.base);
    if (!program->load.graph) return error_no_memory(error);
    return blob_seal(&graph->blob, &program->constants, error);
}

static const char *const *keep_dim_names(struct arena *arena, const Cld__Port *port) {
    if (!port->n_dims || port->n_dim_names != port->n_dims) return NULL;
    const char **names = ARENA_NEW(arena, const char *, port->n_dims);
    for (size_t i = 0; names && i < port->n_dims; i++)
        names[i] = arena_text(arena, port->dim_names[i]);
    return names;
}

static struct ports keep_ports(struct arena *arena, Cld__Port *const *messages, size_t count) {
    cld_port *ports = ARENA_NEW(arena, cld_port, count);
    for (size_t i = 0; ports && i < count; i++) {
        const Cld__Port *port = messages[i];
        ports[i] = (cld_port){.size = sizeof(cld_port),
                              .type = (cld_type)port->type,
                              .name = arena_text(arena, port->name),
                              .shape.rank = port->unranked ? CLD_ANY : (int32_t)port->n_dims,
                              .shape.dims = ARENA_COPY(arena, port->dims, port->n_dims),
                              .dim_names = keep_dim_names(arena, port),
                              .default_value = port->default_value};
    }
    return (struct ports){ports, count};
}

static void keep_metadata(cld_program *program, Cld__Property *const *messages, size_t count) {
    struct arena *arena = &program->arena;
    program->metadata = ARENA_NEW(arena, struct property, count);
    program->metadata_count = count;
    for (size_t i = 0; program->metadata && i < count; i++)
        program->metadata[i] = (struct property){arena_text(arena, messages[i]->key),
                                                 arena_text(arena, messages[i]->value)};
}

// Keeps the program's ports, metadata and kernels. A program that the daemon refused has those that
// its graph declared.
static void describe(cld_program *program, bool loaded) {
    struct error no_memory = {0};
    struct arena *arena = &program->arena;
    const Cld__Graph *graph = program->load.graph;
    const Cld__Loaded *answer = program->answer;
    arena->error = &no_memory;
    if (loaded) {
        program->inputs = keep_ports(arena, answer->inputs, answer->n_inputs);
        program->outputs = keep_ports(arena, answer->outputs, answer->n_outputs);
        keep_metadata(program, answer->metadata, answer->n_metadata);
    } else if (graph && graph->n_blocks) {
        program->inputs = keep_ports(arena, graph->blocks[0]->inputs, graph->blocks[0]->n_inputs);
        program->outputs =
            keep_ports(arena, graph->blocks[0]->outputs, graph->blocks[0]->n_outputs);
        keep_metadata(program, graph->metadata, graph->n_metadata);
    }
    if (answer) program_keep_build(program, answer);
    if (!error_inherit(&program->error, &no_memory))
        program->kernel_count = program->inputs.count = program->outputs.count =
            program->metadata_count = 0;
    error_deinit(&no_memory);
    arena->error = NULL;
}

cld_program *program_new(cld_client *client) {
    cld_program *program = malloc(sizeof *program);
    if (!program) return NULL;
    *program = (cld_program){.remote.kind = REMOTE_PROGRAM,
                             .client = client_ref(client),
                             .arena.error = &program->error,
                             .load = CLD__LOAD__INIT,
                             .constants = -1};
    return program;
}

void program_open_first(cld_program *program, const char *selector) {
    cld_client *client = program->client;
    client_lock(client);
    if (connection_open(client, &program->error) && program->load.graph)
        program->device = devices_select(&client->devices, selector, &program->error);
    bool loaded = program->error.status == CLD_OK && program_open(program, &program->error);
    if (!loaded) connection_send_releases(client);
    client_unlock(client);
    describe(program, loaded);
}

cld_program *cld_load(cld_graph *graph, const cld_load_options *options) {
    cld_program *program = graph ? program_new(graph->client) : NULL;
    if (!program || !error_inherit(&program->error, &graph->error)) return program;
    cld_load_options known;
    if (!options_read(&known, sizeof known, options))
        error_set(&program->error, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_load_options));
    else if (take_source(program, graph, &known)) program_open_first(program, known.device);
    return program;
}

cld_program *cld_open_program(cld_client *client, const char *name) {
    return cld_open_program_of(client, NULL, name);
}

cld_program *cld_open_program_of(cld_client *client, const char *owner, const char *name) {
    cld_program *program = client ? program_new(client) : NULL;
    if (!program) return NULL;
    program->load.name = arena_text(&program->arena, name);
    program->load.owner = owner_parse(&program->arena, client, owner);
    if (!name || !*name) error_set(&program->error, CLD_INVALID, "the name is empty");
    if (program->error.status == CLD_OK) program_open_first(program, NULL);
    return program;
}

void cld_program_free(cld_program *program) {
    if (!program) return;
    client_lock(program->client);
    handles_release(&program->client->handles, &program->remote);
    connection_send_releases(program->client);
    client_unlock(program->client);
    client_unref(program->client);
    if (program->constants >= 0) close(program->constants);
    message_free(program->load.graph);
    message_free(program->answer);
    arena_deinit(&program->arena);
    error_deinit(&program->error);
    free(program);
}

// Accessors

cld_status cld_program_status(const cld_program *program) {
    return error_status(ERROR_OF(program));
}

const char *cld_program_error(const cld_program *program) {
    return error_message(ERROR_OF(program));
}

const cld_port *cld_program_input(const cld_program *program, size_t index) {
    return program && index < program->inputs.count ? &program->inputs.items[index] : NULL;
}

const cld_port *cld_program_output(const cld_program *program, size_t index) {
    return program && index < program->outputs.count ? &program->outputs.items[index] : NULL;
}

static const struct property *property_at(const cld_program *program, size_t index) {
    return program && index < program->metadata_count ? &program->metadata[index] : NULL;
}

const char *cld_program_metadata_key(const cld_program *program, size_t index) {
    const struct property *property = property_at(program, index);
    return property ? property->key : NULL;
}

const char *cld_program_metadata(const cld_program *program, const char *key) {
    const struct property *property;
    for (size_t i = 0; key && (property = property_at(program, i)); i++)
        if (strcmp(property->key, key) == 0) return property->value;
    return NULL;
}

const cld_device *cld_program_device(const cld_program *program) {
    if (!program) return NULL;
    client_lock(program->client);
    const cld_device *device = program->device;
    client_unlock(program->client);
    return device;
}

const char *cld_program_digest(const cld_program *program) {
    return program ? program->digest_text : "";
}
