#include "embedder.h"

#include <err.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cld_onnx.h"
#include "util.h"

enum { BATCH_TOKENS = 1024, BATCH_ROWS = 64 };

// The mean of the tokens' vectors, scaled to length 1. The scaling makes a sum as good as a mean.
static cld_value pool(cld_graph *graph, cld_value states, cld_value mask) {
    cld_value last_axis = CLD_I64S(graph, -1);
    cld_value weights = CLD_OP(graph, "Unsqueeze", cld_cast(graph, mask, CLD_F32), last_axis);
    cld_value sum = cld_sum(graph, cld_mul(graph, states, weights), 1);
    cld_value squares = CLD_OP(graph, "ReduceSum", cld_mul(graph, sum, sum), last_axis);
    return cld_div(graph, sum, CLD_OP(graph, "Sqrt", squares));
}

struct embedder embedder_open(const char *model_path) {
    cld_client *client = cld_connect(NULL);
    cld_graph *graph = cld_graph_new(client);
    cld_value mask = cld_input(graph, "attention_mask", CLD_I64, CLD_SHAPE(CLD_ANY, CLD_ANY));
    cld_onnx_link input = {"attention_mask", mask}, states = {"last_hidden_state"};
    cld_onnx_add(graph, model_path, 1, &input, 1, &states);
    cld_output(graph, "embedding", pool(graph, states.value, mask));

    // Every process loads the same program, and the daemon holds it once.
    cld_program *program = cld_load(graph, NULL);
    cld_graph_free(graph);
    if (cld_program_status(program) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_program_error(program));
    return (struct embedder){client, program};
}

void embedder_close(struct embedder *embedder) {
    cld_program_free(embedder->program);
    cld_client_free(embedder->client);
}

size_t embedder_batch_size(const struct passage *passages, size_t count) {
    return MIN(count, MIN(BATCH_TOKENS / passages[0].id_count, BATCH_ROWS));
}

cld_job *embedder_run(struct embedder *embedder, const struct passage *passages, size_t count) {
    size_t length = passages[0].id_count, size = count * length;
    int64_t *ids = checked(calloc(3 * size, sizeof *ids)), *mask = ids + size, *types = mask + size;
    for (size_t row = 0; row < count; row++)
        for (size_t i = 0; i < passages[row].id_count; i++) {
            ids[row * length + i] = passages[row].ids[i];
            mask[row * length + i] = 1;
        }

    cld_shape shape = CLD_SHAPE((int64_t)count, (int64_t)length);
    cld_job *job =
        cld_run(embedder->program, CLD_BIND({"input_ids", CLD_HOST(CLD_I64, shape, ids)},
                                            {"attention_mask", CLD_HOST(CLD_I64, shape, mask)},
                                            {"token_type_ids", CLD_HOST(CLD_I64, shape, types)}));
    free(ids);
    if (cld_job_status(job) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_job_error(job));
    return job;
}
