// libcld-train. Nearly all nets here have one vector of weights, so that they share their kernels.
#include <glob.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "cld_train.h"
#include "tests/client/client.h"

enum { STEPS = 4 };

static const float first_weights[SMALL] = {1, -2, 3, 0.5F};

static void read_variable(cld_model *model, const char *name, float *values) {
    cld_job *job = cld_read(cld_model_find(model, name)->tensor, NULL, NULL);
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    memcpy(values, cld_job_output(job, NULL)->data, cld_job_output(job, NULL)->bytes);
    cld_job_free(job);
}

static void expect_weights(cld_model *model, const float *expected) {
    expect_array(cld_read(cld_model_find(model, "w")->tensor, NULL, NULL), SMALL, expected);
}

static cld_value weights_of(cld_net *net) {
    return cld_variable(net, "w", CLD_F32, CLD_SHAPE(SMALL),
                        CLD_VARIABLE_OPTIONS(.elements = first_weights));
}

// A net with a quadratic loss, whose gradient is w * x.
static cld_net *quadratic_net(cld_model *model, const cld_optimizer_options *options) {
    cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = 1));
    cld_graph *graph = cld_net_graph(net);
    cld_value w = weights_of(net), x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(SMALL));
    cld_minimize(net, cld_mul(graph, cld_mul(graph, cld_mul(graph, w, w), x), cld_f32(graph, 0.5F)),
                 options);
    return net;
}

static cld_job *step(cld_net *net, float x, float rate) {
    return cld_net_run(net, CLD_BIND({"x", VECTOR(x, x, x, x)},
                                     {"learning_rate", CLD_HOST(CLD_F32, CLD_SCALAR, &rate)}));
}

// Optimisers

struct by_hand {
    double w[SMALL], first[SMALL], second[SMALL];
};

static void step_by_hand(struct by_hand *it, const cld_optimizer_options *options, int count,
                         double rate) {
    double norm = 0;
    for (int i = 0; i < SMALL; i++) norm = hypot(norm, it->w[i]);
    for (int i = 0; i < SMALL; i++) {
        double g = it->w[i], decay = options->no_decay ? 0 : options->weight_decay * it->w[i];
        if (options->clip_norm) g *= fmin(1, options->clip_norm / norm);
        if (options->clip_value) g = copysign(fmin(fabs(g), options->clip_value), g);
        if (options->kind == CLD_ADAMW) it->w[i] -= rate * decay;
        else g += decay;
        if (options->kind == CLD_SGD) {
            it->first[i] = options->momentum * it->first[i] + g;
            it->w[i] -= rate * it->first[i];
            continue;
        }
        it->first[i] = 0.9 * it->first[i] + 0.1 * g;
        it->second[i] = 0.999 * it->second[i] + 0.001 * g * g;
        it->w[i] -= rate * it->first[i] / (1 - pow(0.9, count)) /
                    (sqrt(it->second[i] / (1 - pow(0.999, count))) + 1e-8);
    }
}

static void check_optimizer(const cld_optimizer_options *options) {
    cld_model *model = cld_model_new(client, NULL);
    cld_net *net = quadratic_net(model, options);
    struct by_hand expected = {0};
    for (int i = 0; i < SMALL; i++) expected.w[i] = first_weights[i];
    for (int count = 1; count <= STEPS; count++) {
        expect_success(step(net, 1, 0.25F / (float)count));
        step_by_hand(&expected, options, count, 0.25 / count);
    }
    float weights[SMALL];
    read_variable(model, "w", weights);
    for (int i = 0; i < SMALL; i++) assert_true(fabs(weights[i] - expected.w[i]) < 1e-6);
    assert_int_equal(cld_model_steps(model), STEPS);
    cld_model_free(model);
    cld_net_free(net);
}

TEST(optimizers_follow_their_formulas_at_a_rate_that_each_step_brings) {
    check_optimizer(
        CLD_OPTIMIZER_OPTIONS(.kind = CLD_SGD, .weight_decay = 0.1, .no_decay = "v,w*"));
    check_optimizer(CLD_OPTIMIZER_OPTIONS(.momentum = 0.9, .weight_decay = 0.1, .clip_norm = 3,
                                          .clip_value = 2));
    check_optimizer(CLD_OPTIMIZER_OPTIONS(.kind = CLD_ADAM));
    check_optimizer(CLD_OPTIMIZER_OPTIONS(.kind = CLD_ADAMW, .weight_decay = 0.1));
}

TEST(a_step_that_overflows_is_skipped_and_halves_the_loss_scale) {
    cld_model *model = cld_model_new(client, NULL);
    cld_net *net = quadratic_net(model, CLD_OPTIMIZER_OPTIONS(.loss_scale = 1024));
    cld_tensor *scale = cld_model_find(model, "optimizer.loss_scale")->tensor;
    expect_success(step(net, 1e37F, 0.5F));
    expect_weights(model, first_weights);
    expect_floats(cld_read(scale, NULL, NULL), 512);

    expect_success(cld_write(cld_model_find(model, "optimizer.good_steps")->tensor,
                             CLD_HOST(CLD_F32, CLD_SCALAR, FLOATS(1999)), NULL));
    expect_success(step(net, 1, 0.5F));
    expect_weights(model, FLOATS(0.5F, -1, 1.5F, 0.25F));
    expect_floats(cld_read(scale, NULL, NULL), 1024);
    cld_net_free(net);
    cld_model_free(model);
}

TEST(a_step_that_fails_on_the_device_changes_nothing) {
    cld_model *model = cld_model_new(client, NULL);
    cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = 1));
    cld_graph *graph = cld_net_graph(net);
    cld_value label = cld_input(graph, "label", CLD_I64, CLD_SCALAR);
    cld_minimize(net, cld_gather(graph, weights_of(net), label, 0),
                 CLD_OPTIMIZER_OPTIONS(.learning_rate = 1));
    expect_success(
        cld_net_run(net, CLD_BIND({"label", CLD_HOST(CLD_I64, CLD_SCALAR, &(int64_t){2})})));
    cld_job *bad = cld_net_submit(
        net, CLD_BIND({"label", CLD_HOST(CLD_I64, CLD_SCALAR, &(int64_t){9})}), CLD_NOTHING, NULL);
    expect_weights(model, FLOATS(1, -2, 2, 0.5F)); // The read follows the failing job at once.
    expect_end(bad, CLD_INVALID, "index 9 is out of range");
    assert_int_equal(cld_model_steps(model), 1);
    cld_net_free(net);
    cld_model_free(model);
}

// Gradients and layers

TEST(a_gradient_can_be_taken_of_a_constant_and_stops_at_a_detached_value) {
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_constant(graph, CLD_F32, CLD_SHAPE(SMALL), first_weights);
    cld_output(graph, "slope", cld_grad(graph, cld_mul(graph, x, cld_detach(graph, x)), x));
    cld_program *program = load(graph);
    expect_array(cld_run(program, CLD_NOTHING), SMALL, first_weights);
    cld_program_free(program);
}

static void draw(uint64_t seed, const char *name, int32_t fill, float *values) {
    cld_model *model = cld_model_new(client, CLD_MODEL_OPTIONS(.seed = seed));
    cld_net *net = cld_net_new(model, NULL);
    cld_variable(net, name, CLD_F32, CLD_SHAPE(LARGE),
                 CLD_VARIABLE_OPTIONS(.fill = fill, .scale = 2));
    read_variable(model, name, values);
    cld_net_free(net);
    cld_model_free(model);
}

static double moment(const float *values, int order) {
    double sum = 0;
    for (int i = 0; i < LARGE; i++) sum += pow(values[i], order);
    return sum / LARGE;
}

TEST(first_values_depend_on_the_seed_and_the_name) {
    static float first[LARGE], second[LARGE];
    draw(1, "w", CLD_FILL_NORMAL, first);
    assert_true(fabs(moment(first, 1)) < 0.02 && fabs(moment(first, 2) - 4) < 0.05 &&
                fabs(moment(first, 4) - 48) < 2);
    draw(1, "w", CLD_FILL_NORMAL, second);
    assert_memory_equal(first, second, sizeof first);
    draw(2, "w", CLD_FILL_NORMAL, second);
    assert_memory_not_equal(first, second, sizeof first);
    draw(1, "v", CLD_FILL_NORMAL, second);
    assert_memory_not_equal(first, second, sizeof first);
    draw(1, "w", CLD_FILL_UNIFORM, first);
    assert_true(fabs(moment(first, 1)) < 0.02 && fabs(moment(first, 2) - 4.0 / 3) < 0.02);
}

// Applies dropout to a vector of ones `runs` times. `values` receives the last result.
static void drop(uint64_t seed, bool training, int runs, float *values) {
    cld_model *model = cld_model_new(client, CLD_MODEL_OPTIONS(.seed = seed));
    cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = training));
    cld_value ones =
        cld_variable(net, "ones", CLD_F32, CLD_SHAPE(LARGE), CLD_VARIABLE_OPTIONS(.scale = 1));
    cld_variable(net, "left", CLD_F32, CLD_SHAPE(LARGE), NULL);
    cld_assign(net, "left", cld_dropout(net, ones, 0.75));
    while (runs--) expect_success(cld_net_run(net, CLD_NOTHING));
    read_variable(model, "left", values);
    cld_net_free(net);
    cld_model_free(model);
}

TEST(dropout_depends_on_the_seed_and_the_step_and_keeps_the_mean) {
    static float first[LARGE], second[LARGE];
    drop(1, true, 2, first);
    assert_true(fabs(moment(first, 1) - 1) < 0.02 && moment(first, 2) == 4 * moment(first, 1));
    drop(1, true, 2, second);
    assert_memory_equal(first, second, sizeof first);
    drop(1, true, 1, second);
    assert_memory_not_equal(first, second, sizeof first);
    drop(2, true, 2, second);
    assert_memory_not_equal(first, second, sizeof first);
    drop(1, false, 1, first);
    assert_true(moment(first, 1) == 1 && moment(first, 2) == 1);
}

TEST(images_stay_narrow_up_to_a_linear_layer_if_asked_to) {
    for (int narrow = 0; narrow < 2; narrow++) {
        cld_model *model = cld_model_new(client, NULL);
        cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = 1, .compute_type = CLD_F16,
                                                          .narrow_images = narrow));
        cld_graph *graph = cld_net_graph(net);
        cld_shape shape = CLD_SHAPE(1, 1, 4);
        cld_value x =
            cld_conv(net, "conv", cld_input(graph, "x", CLD_F32, shape), 1, 1, CLD_SHAPE(1), NULL);
        x = cld_dropout(net, cld_batch_norm(net, "norm", x, 1, NULL), 0.5);
        cld_output(graph, "image", x);
        cld_output(graph, "scores", cld_linear(net, "out", x, 4, 1, NULL));
        cld_job *job =
            cld_net_run(net, CLD_BIND({"x", CLD_HOST(CLD_F32, shape, FLOATS(1, 2, 3, 4))}));
        assert_string_equal(cld_job_error(job), "");
        assert_int_equal(cld_job_output(job, "image")->type, narrow ? CLD_F16 : CLD_F32);
        assert_int_equal(cld_job_output(job, "scores")->type, CLD_F32);
        cld_job_free(job);
        cld_net_free(net);
        cld_model_free(model);
    }
}

TEST(batch_norm_learns_statistics_in_training_and_uses_them_afterwards) {
    cld_model *model = cld_model_new(client, NULL);
    const float expected[2][2] = {{-1, 1}, {-0.25F, 2.75F}}; // Afterwards: mean 1.5, variance 4.
    for (int later = 0; later < 2; later++) {
        cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = !later));
        cld_value x = cld_input(cld_net_graph(net), "x", CLD_F32, CLD_SHAPE(2, 1));
        cld_output(cld_net_graph(net), "y",
                   cld_batch_norm(net, "norm", x, 1,
                                  CLD_LAYER_OPTIONS(.epsilon = 1e-20, .momentum = 0.375)));
        cld_job *job =
            cld_net_run(net, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(2, 1), FLOATS(1, 7))}));
        assert_string_equal(cld_job_error(job), "");
        const float *y = cld_job_output(job, "y")->data;
        for (int i = 0; i < 2; i++) assert_true(fabsf(y[i] - expected[later][i]) < 1e-6);
        cld_job_free(job);
        cld_net_free(net);
    }
    cld_model_free(model);
}

// Runs the statements on a new net, whose first run must then fail.
#define expect_refusal(part, ...)                                                                  \
    do {                                                                                           \
        cld_model *model = cld_model_new(client, NULL);                                            \
        cld_net *net = cld_net_new(model, NULL);                                                   \
        cld_value w = weights_of(net);                                                             \
        cld_output(cld_net_graph(net), "y", w);                                                    \
        __VA_ARGS__;                                                                               \
        expect_end(cld_net_run(net, CLD_NOTHING), CLD_INVALID, part);                              \
        cld_net_free(net);                                                                         \
        cld_model_free(model);                                                                     \
    } while (0)

TEST(mistakes_are_told_by_name) {
    expect_refusal("\"w\" is f32[4], not f32[2,2]",
                   cld_variable(net, "w", CLD_F32, CLD_SHAPE(2, 2), NULL));
    expect_refusal("\"v\" has an open", cld_variable(net, "v", CLD_F32, CLD_SHAPE(CLD_ANY), NULL));
    expect_refusal("must be f32, or frozen", cld_variable(net, "v", CLD_F16, CLD_SCALAR, NULL));
    expect_refusal("no variable \"v\"", cld_assign(net, "v", w));
    expect_refusal("\"w\" is assigned twice", cld_assign(net, "w", w), cld_minimize(net, w, NULL));
    expect_refusal("MatMul \"fc\": inner sizes differ", cld_linear(net, "fc", w, 3, 2, NULL));
    expect_refusal("\"fc\" cannot have a size of 0", cld_lstm(net, "fc", w, 3, 0, NULL, NULL));
    expect_refusal("a layer needs a name", cld_batch_norm(net, NULL, w, 4, NULL));
    expect_refusal("a kernel has", cld_conv(net, "conv", w, 1, 1, CLD_SCALAR, NULL));
    expect_refusal("chance is 1", cld_dropout(net, w, 1));
    expect_refusal("momentum cannot be 1",
                   cld_minimize(net, w, CLD_OPTIMIZER_OPTIONS(.momentum = 1)));
    expect_refusal("no variable to train",
                   cld_minimize(net, w, CLD_OPTIMIZER_OPTIONS(.only = "v*")));
    expect_refusal("\"learning_rate\" is missing", cld_minimize(net, w, NULL));
    expect_refusal("does not depend on input \"v\"",
                   cld_variable(net, "v", CLD_F32, CLD_SCALAR, NULL), cld_minimize(net, w, NULL));
}

TEST(every_call_takes_what_a_failed_one_gave) {
    cld_client *nobody = cld_connect(CLD_CONNECT_OPTIONS(.socket = "/nonexistent/cld.sock"));
    cld_model *models[] = {NULL, cld_model_new(nobody, NULL)};
    cld_client_free(nobody);
    for (int i = 0; i < 2; i++) {
        cld_status status = i ? CLD_DISCONNECTED : CLD_NO_MEMORY;
        cld_net *net = quadratic_net(models[i], NULL);
        cld_value x = cld_lstm(net, "lstm", cld_embedding(net, "words", 1, 2, 2), 2, 2, NULL, NULL);
        x = cld_attention(net, "attention", cld_dropout(net, x, 0.5), CLD_NONE, CLD_NONE, 2, 1,
                          NULL);
        cld_net_add_onnx(net, "model.onnx", "*", 0, NULL, 0, NULL);
        assert_int_equal(cld_batch_norm(net, "norm", x, 2, NULL), CLD_NONE);
        expect_end(step(net, 1, 1), status, "");
        assert_int_equal(cld_model_steps(models[i]), -1);
        assert_int_equal(cld_model_save(models[i], "/nonexistent/model"), status);
        cld_model_free(models[i]);
        cld_net_free(net);
    }
}

// Checkpoints

TEST(a_checkpoint_is_whole_or_changes_nothing) {
    char folder[] = "/tmp/cld-checkpoint-XXXXXX", path[64], pattern[64];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/model", folder);
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    cld_model *model = cld_model_new(client, NULL), *bare = cld_model_new(client, NULL);
    cld_net *net = quadratic_net(model, NULL);
    cld_model_set_metadata(model, "epoch", "1");
    assert_int_equal(cld_model_save(model, path), CLD_OK);
    expect_success(step(net, 1, 0.5F));
    cld_model_set_metadata(model, "epoch", "2");

    struct stat facts;
    struct rlimit usual;
    assert_true(stat(path, &facts) == 0 && getrlimit(RLIMIT_FSIZE, &usual) == 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){facts.st_size - 1, usual.rlim_max});
    cld_status status = cld_model_save(model, path);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(status, CLD_OVER_QUOTA);
    assert_contains(cld_model_error(model), path);
    glob_t files;
    assert_true(glob(pattern, 0, NULL, &files) == 0 && files.gl_pathc == 1);
    globfree(&files);

    assert_int_equal(cld_model_restore(model, path, 0), CLD_OK);
    expect_weights(model, first_weights);
    assert_string_equal(cld_model_metadata(model, "epoch"), "1");
    assert_int_equal(cld_model_restore(bare, path, CLD_ALLOW_MISSING), CLD_INVALID);
    assert_contains(cld_model_error(bare), "it has \"w\", which the model lacks");
    assert_int_equal(cld_model_restore(bare, path, CLD_ALLOW_EXTRA), CLD_OK);

    expect_success(step(net, 1, 1));
    for (off_t size = facts.st_size; size--;) {
        assert_int_equal(truncate(path, size), 0);
        assert_int_equal(cld_model_restore(model, path, 0), CLD_INVALID);
        assert_contains(cld_model_error(model), "/model: it is cut off");
    }
    expect_weights(model, FLOATS(0, 0, 0, 0));
    assert_int_equal(cld_model_save(bare, path), CLD_OK);
    assert_int_equal(cld_model_restore(model, path, CLD_ALLOW_EXTRA), CLD_INVALID);
    assert_int_equal(cld_model_steps(model), 1);
    assert_int_equal(cld_model_restore(model, path, CLD_ALLOW_MISSING), CLD_OK);
    assert_int_equal(cld_model_steps(model), 0);

    assert_true(unlink(path) == 0 && rmdir(folder) == 0);
    cld_net_free(net);
    cld_model_free(model);
    cld_model_free(bare);
}

// A child of a fork has lost its tensors, just as after a restart of the daemon.
TEST(restoring_brings_back_variables_that_were_lost) {
    char path[] = "/tmp/cld-checkpoint-XXXXXX";
    close(mkstemp(path));
    cld_model *model = cld_model_new(client, NULL);
    cld_net *net = quadratic_net(model, NULL);
    expect_success(step(net, 1, 0.5F));
    assert_int_equal(cld_model_save(model, path), CLD_OK);
    pid_t child = fork();
    if (!child) {
        bool lost = cld_job_status(step(net, 1, 0.5F)) == CLD_DISCONNECTED &&
                    cld_model_save(model, path) == CLD_DISCONNECTED;
        bool back = !cld_model_restore(model, path, 0) && !cld_job_status(step(net, 1, 0.5F));
        cld_job *read = cld_read(cld_model_find(model, "w")->tensor, NULL, NULL);
        _exit(!(lost && back && gives(read, SMALL, FLOATS(0.25F, -0.5F, 0.75F, 0.125F))));
    }
    int status = -1;
    assert_true(waitpid(child, &status, 0) == child && unlink(path) == 0);
    assert_int_equal(status, 0);
    cld_net_free(net);
    cld_model_free(model);
}

int main(void) { return run_client_tests(); }
