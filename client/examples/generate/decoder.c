#include "decoder.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "cld_onnx.h"
#include "folder.h"
#include "search/util.h"

enum { TOKEN_INPUTS = 3, NAME_SIZE = 48 };

// The keys, or the values, of one layer: [1, heads, tokens so far, width of a head].
struct cache {
    char past[NAME_SIZE], present[NAME_SIZE];
    cld_tensor *tensor;
};

struct decoder {
    cld_client *client;
    cld_program *program;
    struct cache *caches;
    size_t cache_count;
    int64_t heads, head_width;
    cld_binding *inputs, *outputs; // The caches, and after them the inputs about tokens.

    int64_t *positions, *mask; // Both have room for the longest text.
    size_t length, longest;
};

static void add_caches(struct decoder *decoder, const struct settings *config) {
    decoder->heads = settings_size(config, "n_head");
    decoder->head_width = settings_size(config, "n_embd") / decoder->heads;
    cld_shape empty = CLD_SHAPE(1, decoder->heads, 0, decoder->head_width);
    size_t count = decoder->cache_count = 2 * (size_t)settings_size(config, "n_layer");
    decoder->caches = checked(calloc(count, sizeof *decoder->caches));
    decoder->inputs = checked(calloc(count + TOKEN_INPUTS, sizeof *decoder->inputs));
    decoder->outputs = checked(calloc(count, sizeof *decoder->outputs));
    for (size_t i = 0; i < count; i++) {
        struct cache *cache = &decoder->caches[i];
        const char *half = i % 2 ? "value" : "key";
        snprintf(cache->past, NAME_SIZE, "past_key_values.%zu.%s", i / 2, half);
        snprintf(cache->present, NAME_SIZE, "present.%zu.%s", i / 2, half);
        cache->tensor =
            cld_tensor_new(decoder->client, CLD_F32, empty, CLD_TENSOR_OPTIONS(.resizable = 1));
    }
}

// Picks the likeliest next token, from logits of [1, tokens, vocabulary].
static cld_value likeliest_next(cld_graph *graph, cld_value logits) {
    cld_value token = CLD_OP(graph, "ArgMax", cld_gather(graph, logits, CLD_I64S(graph, -1), 1));
    cld_set_int(graph, "axis", -1);
    return token;
}

static cld_program *load(const struct decoder *decoder, const char *model_path, int32_t precision) {
    size_t count = decoder->cache_count;
    cld_onnx_link *links = checked(calloc(count + 1, sizeof *links)), *logits = &links[count];
    for (size_t i = 0; i < count; i++) links[i].name = decoder->caches[i].present;
    logits->name = "logits";

    cld_graph *graph = cld_graph_new(decoder->client);
    cld_onnx_add(graph, model_path, 0, NULL, count + 1, links);
    cld_output(graph, "next", likeliest_next(graph, logits->value));
    for (size_t i = 0; i < count; i++) cld_output(graph, links[i].name, links[i].value);
    cld_program *program = cld_load(graph, CLD_LOAD_OPTIONS(.precision = precision));
    cld_graph_free(graph);
    free(links);
    if (cld_program_status(program) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_program_error(program));
    return program;
}

static void add_positions(struct decoder *decoder, const struct settings *config) {
    decoder->longest = (size_t)settings_size(config, "n_positions");
    decoder->positions = checked(calloc(decoder->longest, sizeof *decoder->positions));
    decoder->mask = checked(calloc(decoder->longest, sizeof *decoder->mask));
    for (size_t i = 0; i < decoder->longest; i++) {
        decoder->positions[i] = (int64_t)i;
        decoder->mask[i] = 1;
    }
}

struct decoder *decoder_new(const char *folder, int32_t precision) {
    struct settings config = settings_read(folder, "config.json");
    struct decoder *decoder = checked(calloc(1, sizeof *decoder));
    decoder->client = cld_connect(NULL);
    if (*cld_client_warning(decoder->client)) warnx("%s", cld_client_warning(decoder->client));
    add_caches(decoder, &config);
    add_positions(decoder, &config);
    settings_deinit(&config);

    char *model_path = folder_path(folder, "model.onnx");
    decoder->program = load(decoder, model_path, precision);
    free(model_path);
    return decoder;
}

void decoder_free(struct decoder *decoder) {
    if (!decoder) return;
    for (size_t i = 0; i < decoder->cache_count; i++) cld_tensor_free(decoder->caches[i].tensor);
    cld_program_free(decoder->program);
    cld_client_free(decoder->client);
    free(decoder->caches);
    free(decoder->inputs);
    free(decoder->outputs);
    free(decoder->positions);
    free(decoder->mask);
    free(decoder);
}

const cld_device *decoder_device(const struct decoder *decoder) {
    return cld_program_device(decoder->program);
}

size_t decoder_room(const struct decoder *decoder) { return decoder->longest - decoder->length; }

static void finish(cld_job *job) {
    while (cld_wait(job, CLD_FOREVER) == CLD_INTERRUPTED) continue;
    if (cld_job_status(job) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_job_error(job));
}

// Completes the inputs, once the caches are bound.
static cld_bindings with_tokens(struct decoder *decoder, const int64_t *ids, cld_shape added,
                                cld_shape whole) {
    const int64_t *positions = decoder->positions + decoder->length;
    cld_binding *tokens = decoder->inputs + decoder->cache_count;
    tokens[0] = (cld_binding){"input_ids", CLD_HOST(CLD_I64, added, ids)};
    tokens[1] = (cld_binding){"position_ids", CLD_HOST(CLD_I64, added, positions)};
    tokens[2] = (cld_binding){"attention_mask", CLD_HOST(CLD_I64, whole, decoder->mask)};
    return cld_bind(decoder->cache_count + TOKEN_INPUTS, decoder->inputs);
}

static void prepare_one_token(struct decoder *decoder, int64_t past) {
    cld_shape shape = CLD_SHAPE(1, decoder->heads, past, decoder->head_width);
    for (size_t i = 0; i < decoder->cache_count; i++)
        decoder->inputs[i] = (cld_binding){decoder->caches[i].past, CLD_HOST(CLD_F32, shape, NULL)};
    cld_job *job =
        cld_prepare(decoder->program,
                    with_tokens(decoder, NULL, CLD_SHAPE(1, 1), CLD_SHAPE(1, past + 1)), 0, NULL);
    finish(job);
    cld_job_free(job);
}

// Sizes are arguments of kernels, but the daemon picks other kernels for short axes than for long
// ones. So preparing one length of each magnitude compiles the kernels for all lengths.
void decoder_prepare(struct decoder *decoder) {
    for (size_t past = decoder->length; past < decoder->longest; past *= 2)
        prepare_one_token(decoder, (int64_t)past);
    prepare_one_token(decoder, (int64_t)decoder->longest - 1);
}

// Each cache is both an input and an output, so the job replaces it with one that is longer.
int64_t decoder_feed(struct decoder *decoder, const int64_t *ids, size_t count) {
    for (size_t i = 0; i < decoder->cache_count; i++) {
        const struct cache *cache = &decoder->caches[i];
        decoder->inputs[i] = (cld_binding){cache->past, CLD_TENSOR(cache->tensor)};
        decoder->outputs[i] = (cld_binding){cache->present, CLD_TENSOR(cache->tensor)};
    }
    cld_shape added = CLD_SHAPE(1, (int64_t)count);
    cld_shape whole = CLD_SHAPE(1, (int64_t)(decoder->length + count));
    cld_job *job = cld_submit_with(decoder->program, with_tokens(decoder, ids, added, whole),
                                   cld_bind(decoder->cache_count, decoder->outputs), NULL);
    finish(job);
    decoder->length += count;
    int64_t next = *(const int64_t *)cld_job_output(job, "next")->data;
    cld_job_free(job);
    return next;
}
