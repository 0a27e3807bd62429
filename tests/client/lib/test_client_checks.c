// Asking the daemon whether it could load graphs.
#include "tests/client/client.h"

// A graph of one node, on two inputs of these shapes.
static cld_graph *one_node(const char *op, cld_shape a, cld_shape b) {
    cld_graph *graph = cld_graph_new(client);
    cld_value inputs[] = {cld_input(graph, "a", CLD_F32, a), cld_input(graph, "b", CLD_F32, b)};
    cld_output(graph, "y", cld_op(graph, op, 2, inputs));
    return graph;
}

static cld_graph *with_weights(int64_t count) {
    cld_graph *graph = cld_graph_new(client);
    float *weights = ramp((size_t)count, 0);
    cld_output(graph, "y",
               cld_relu(graph, cld_constant(graph, CLD_F32, CLD_SHAPE(count), weights)));
    free(weights);
    return graph;
}

TEST(each_graph_gets_the_verdict_that_loading_it_gets) {
    cld_graph *failed = cld_graph_new(client), *unended = cld_graph_new(client);
    cld_graph_fail(failed, CLD_DENIED, "as the caller said");
    cld_block_begin(unended);
    cld_graph *graphs[] = {one_node("MatMul", CLD_SHAPE(CLD_ANY, 3), CLD_SHAPE(3, 5)),
                           one_node("MatMul", CLD_SHAPE(2, 3), CLD_SHAPE(4, 5)),
                           one_node("Unheard", CLD_SCALAR, CLD_SCALAR),
                           failed,
                           with_weights(LARGE),
                           unended,
                           NULL};
    const cld_status statuses[] = {CLD_OK, CLD_INVALID, CLD_UNSUPPORTED, CLD_DENIED,
                                   CLD_OK, CLD_INVALID, CLD_NO_MEMORY};
    enum { COUNT = sizeof statuses / sizeof *statuses };
    cld_job *job = cld_check(client, COUNT, graphs, NULL);
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    assert_int_equal(own_info().programs, 0);
    for (size_t i = 0; i < COUNT; i++) {
        cld_program *program = cld_load(graphs[i], NULL);
        cld_graph_free(graphs[i]);
        assert_int_equal(cld_job_verdict(job, i)->status, statuses[i]);
        assert_string_equal(cld_job_verdict(job, i)->message, cld_program_error(program));
        cld_program_free(program);
    }
    assert_null(cld_job_verdict(job, COUNT));
    cld_job_free(job);
}

TEST(a_check_has_limits) {
    cld_graph *heavy = with_weights(9 << 20), *many[1025];
    expect_end(cld_check(client, 1, &heavy, NULL), CLD_OVER_QUOTA, "make inputs of their weights");
    cld_graph_free(heavy);
    cld_graph *light = with_weights(SMALL);
    for (size_t i = 0; i < 1025; i++) many[i] = light;
    expect_end(cld_check(client, 1025, many, NULL), CLD_INVALID, "at most 1024 graphs");
    expect_success(cld_check(client, 1024, many, NULL));
    expect_success(cld_check(client, 0, NULL, NULL));
    expect_end(cld_check(client, 1, NULL, NULL), CLD_INVALID, "NULL");
    cld_graph_free(light);
}

TEST(a_check_can_be_cancelled_at_any_point) {
    cld_graph *graph = with_weights(SMALL), *many[1024];
    for (size_t i = 0; i < 1024; i++) many[i] = graph;
    for (unsigned delay = 0; delay < 8000; delay += 1000) {
        cld_job *job = cld_check(client, 1024, many, NULL);
        usleep(delay);
        cld_cancel(job);
        cld_status status = cld_wait(job, CLD_FOREVER);
        assert_int_equal(status, cld_job_verdict(job, 1023) ? CLD_OK : CLD_CANCELLED);
        cld_job_free(job);
    }
    cld_graph_free(graph);
}

int main(void) { return run_client_tests(); }
