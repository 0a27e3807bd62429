// Optimisers, as further nodes of the net's graph. Their state is variables of the model.
#include <math.h>
#include <stdlib.h>

#include "client/train/net.h"

enum { F16_LOSS_SCALE = 65536, STEPS_TO_GROW = 2000 };

struct optimizer {
    cld_net *net;
    cld_graph *graph;
    cld_optimizer_options options;
    const char *name;
    cld_value rate;
    cld_value is_finite; // Whether the gradients are finite. CLD_NONE without loss scaling.
    // Adam's factors, which correct the bias of its two moments.
    cld_value step_size, square_correction;
};

static cld_value times(cld_graph *graph, cld_value x, double factor) {
    return cld_mul(graph, x, cld_f32(graph, (float)factor));
}

static cld_value plus(cld_graph *graph, cld_value x, double term) {
    return cld_add(graph, x, cld_f32(graph, (float)term));
}

// State

struct state {
    struct name name;
    cld_value value;
};

static struct state state_of(const struct optimizer *optimizer, const char *part, cld_type type,
                             cld_shape shape, double start) {
    struct state state = {part_name(optimizer->net, optimizer->name, part)};
    state.value = cld_variable(optimizer->net, state.name.text, type, shape,
                               CLD_VARIABLE_OPTIONS(.scale = start, .frozen = 1));
    return state;
}

// Assigns a variable, unless the step is skipped. Returns the stored value, which the rest of the
// step should read so that it is computed once.
static cld_value update(const struct optimizer *optimizer, const char *name, cld_value old,
                        cld_value new) {
    if (optimizer->is_finite)
        new = CLD_OP(optimizer->graph, "Where", optimizer->is_finite, new, old);
    cld_assign(optimizer->net, name, new);
    return new;
}

// Updates a state that has the variable's shape, to decay * state + term.
static cld_value accumulate(const struct optimizer *optimizer, const cld_variable_info *variable,
                            const char *part, double decay, cld_value term) {
    struct state state = state_of(optimizer, part_name(optimizer->net, part, variable->name).text,
                                  CLD_F32, cld_tensor_shape(variable->tensor), 0);
    return update(optimizer, state.name.text, state.value,
                  cld_add(optimizer->graph, times(optimizer->graph, state.value, decay), term));
}

// Gradients

static cld_value joint_norm(cld_graph *graph, const cld_value *gradients, size_t count) {
    cld_value sum = CLD_NONE;
    for (size_t i = count; i--;) {
        cld_value part =
            with_int(graph, CLD_OP(graph, "ReduceSumSquare", gradients[i]), "keepdims", 0);
        sum = sum ? cld_add(graph, sum, part) : part;
    }
    return CLD_OP(graph, "Sqrt", sum);
}

static void adapt_scale(const struct optimizer *optimizer, const struct state *scale) {
    cld_graph *graph = optimizer->graph;
    struct state streak = state_of(optimizer, "good_steps", CLD_F32, CLD_SCALAR, 0);
    cld_value zero = cld_f32(graph, 0), longer = plus(graph, streak.value, 1);
    longer = CLD_OP(graph, "Where", optimizer->is_finite, longer, zero);
    cld_value waits = CLD_OP(graph, "Less", longer, cld_f32(graph, STEPS_TO_GROW));
    cld_assign(optimizer->net, streak.name.text, CLD_OP(graph, "Where", waits, longer, zero));
    cld_value kept = CLD_OP(graph, "Where", waits, scale->value, times(graph, scale->value, 2));
    cld_value next =
        CLD_OP(graph, "Where", optimizer->is_finite, kept, times(graph, scale->value, 0.5));
    // At either end of f32's range a scale could never come back.
    cld_value least = cld_f32(graph, 0x1p-60F);
    cld_assign(optimizer->net, scale->name.text,
               CLD_OP(graph, "Clip", next, least, cld_f32(graph, 0x1p60F)));
}

// Turns `values` into their gradients, ready for use. Returns the norm.
static cld_value differentiate(struct optimizer *optimizer, cld_value loss, cld_value *values,
                               size_t count) {
    cld_graph *graph = optimizer->graph;
    const cld_optimizer_options *options = &optimizer->options;
    struct state scale = {0};
    if (options->loss_scale > 0) {
        scale = state_of(optimizer, "loss_scale", CLD_F32, CLD_SCALAR, options->loss_scale);
        loss = cld_mul(graph, cld_cast(graph, loss, CLD_F32), scale.value);
    }
    cld_grads(graph, loss, count, values, values);
    cld_set_int(graph, "allow_unused", options->allow_unused != 0);

    // The norm is taken of the scaled gradients, so that each unscaled gradient has one reader, and
    // unscaling needs no launch of its own.
    cld_value norm = joint_norm(graph, values, count);
    if (scale.value) {
        norm = cld_div(graph, norm, scale.value);
        for (size_t i = 0; i < count; i++) values[i] = cld_div(graph, values[i], scale.value);
        optimizer->is_finite = CLD_OP(graph, "Less", norm, cld_f32(graph, INFINITY));
        adapt_scale(optimizer, &scale);
    }
    if (options->clip_norm > 0) {
        cld_value limit = cld_f32(graph, (float)options->clip_norm);
        cld_value factor = cld_div(graph, limit, CLD_OP(graph, "Max", norm, limit));
        for (size_t i = 0; i < count; i++) values[i] = cld_mul(graph, values[i], factor);
    }
    for (size_t i = 0; options->clip_value > 0 && i < count; i++) {
        cld_value low = cld_f32(graph, (float)-options->clip_value);
        values[i] =
            CLD_OP(graph, "Clip", values[i], low, cld_f32(graph, (float)options->clip_value));
    }
    return norm;
}

// Steps

// 1 - beta^steps, in a form that keeps its digits while beta is near 1 and the steps are few.
static cld_value correction(cld_graph *graph, double beta, cld_value steps) {
    if (beta == 0) return cld_f32(graph, 1);
    return CLD_OP(graph, "Neg", CLD_OP(graph, "Elu", times(graph, steps, log(beta))));
}

static void prepare_adam(struct optimizer *optimizer) {
    cld_graph *graph = optimizer->graph;
    struct state count = state_of(optimizer, "steps", CLD_I64, CLD_SCALAR, 0);
    cld_value steps = cld_add(graph, count.value, i64_scalar(graph, 1));
    update(optimizer, count.name.text, count.value, steps);
    steps = cld_cast(graph, steps, CLD_F32);
    optimizer->step_size =
        cld_div(graph, optimizer->rate, correction(graph, optimizer->options.beta1, steps));
    optimizer->square_correction =
        CLD_OP(graph, "Reciprocal", correction(graph, optimizer->options.beta2, steps));
}

static cld_value adam_step(const struct optimizer *optimizer, const cld_variable_info *variable,
                           cld_value gradient) {
    cld_graph *graph = optimizer->graph;
    double beta1 = optimizer->options.beta1, beta2 = optimizer->options.beta2;
    cld_value mean =
        accumulate(optimizer, variable, "mean", beta1, times(graph, gradient, 1 - beta1));
    cld_value square = accumulate(optimizer, variable, "square", beta2,
                                  times(graph, cld_mul(graph, gradient, gradient), 1 - beta2));
    cld_value root_mean_square =
        CLD_OP(graph, "Sqrt", cld_mul(graph, square, optimizer->square_correction));
    root_mean_square = plus(graph, root_mean_square, optimizer->options.epsilon);
    return cld_div(graph, cld_mul(graph, mean, optimizer->step_size), root_mean_square);
}

static cld_value sgd_step(const struct optimizer *optimizer, const cld_variable_info *variable,
                          cld_value gradient) {
    double momentum = optimizer->options.momentum;
    if (momentum > 0) gradient = accumulate(optimizer, variable, "velocity", momentum, gradient);
    return cld_mul(optimizer->graph, gradient, optimizer->rate);
}

static void descend(const struct optimizer *optimizer, struct use use, cld_value gradient) {
    cld_graph *graph = optimizer->graph;
    const cld_optimizer_options *options = &optimizer->options;
    bool spared = options->no_decay && matches(options->no_decay, use.variable->name);
    cld_value decay = CLD_NONE;
    if (options->weight_decay > 0 && !spared)
        decay = times(graph, use.value, options->weight_decay);
    if (decay && options->kind != CLD_ADAMW) gradient = cld_add(graph, gradient, decay);
    cld_value step =
        (options->kind == CLD_SGD ? sgd_step : adam_step)(optimizer, use.variable, gradient);
    if (decay && options->kind == CLD_ADAMW)
        step = cld_add(graph, step, cld_mul(graph, decay, optimizer->rate));
    update(optimizer, use.variable->name, use.value, cld_sub(graph, use.value, step));
}

// Options

static double beta_or(double beta, double otherwise) {
    return beta == 0 ? otherwise : beta < 0 ? 0 : beta;
}

static bool read_optimizer(struct optimizer *optimizer, const cld_optimizer_options *given) {
    cld_optimizer_options *options = &optimizer->options;
    if (!options_read(options, sizeof *options, given)) {
        cld_graph_fail(optimizer->graph, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_optimizer_options));
        return false;
    }
    options->beta1 = beta_or(options->beta1, 0.9);
    options->beta2 = beta_or(options->beta2, 0.999);
    if (options->epsilon == 0) options->epsilon = 1e-8;
    if (options->loss_scale == 0 && optimizer->net->compute_type == CLD_F16)
        options->loss_scale = F16_LOSS_SCALE;
    optimizer->name = options->name ? options->name : "optimizer";
    if (options->kind < CLD_SGD || options->kind > CLD_ADAMW)
        return graph_refuse(optimizer->graph, "%d is no kind of optimiser", options->kind);

#define SETTING(field, limit)                                                                      \
    { #field, options->field, limit }
    const struct {
        const char *name;
        double value, limit;
    } settings[] = {
        SETTING(learning_rate, INFINITY),
        SETTING(momentum, 1),
        SETTING(beta1, 1),
        SETTING(beta2, 1),
        SETTING(epsilon, INFINITY),
        SETTING(weight_decay, INFINITY),
        SETTING(clip_norm, INFINITY),
        SETTING(clip_value, INFINITY),
        SETTING(loss_scale, INFINITY),
    };
    for (size_t i = 0; i < LENGTH(settings); i++)
        if (!(settings[i].value >= 0 && settings[i].value < settings[i].limit))
            return graph_refuse(optimizer->graph, "the optimiser's %s cannot be %g",
                                settings[i].name, settings[i].value);
    return true;
}

static cld_value rate_input(const struct optimizer *optimizer) {
    const cld_optimizer_options *options = &optimizer->options;
    struct name name = {"learning_rate"};
    if (options->name) name = part_name(optimizer->net, options->name, "learning_rate");
    cld_port port = {sizeof port, CLD_F32, name.text};
    if (options->learning_rate > 0)
        port.default_value = cld_f32(optimizer->graph, (float)options->learning_rate);
    return cld_input_port(optimizer->graph, &port);
}

static bool is_trained(const struct optimizer *optimizer, const struct use *use) {
    const char *only = optimizer->options.only;
    return use->variable->trainable && (!only || matches(only, use->variable->name));
}

cld_value cld_minimize(cld_net *net, cld_value loss, const cld_optimizer_options *options) {
    struct optimizer optimizer = {net, cld_net_graph(net)};
    if (!net_is_open(net) || !read_optimizer(&optimizer, options)) return CLD_NONE;
    size_t use_count = net->use_count, count = 0;
    cld_value *values = calloc(use_count + 1, sizeof *values);
    if (!values) {
        cld_graph_fail(net->graph, CLD_NO_MEMORY, "out of memory");
        return CLD_NONE;
    }
    for (size_t i = 0; i < use_count; i++)
        if (is_trained(&optimizer, &net->uses[i])) values[count++] = net->uses[i].value;
    if (!count) graph_refuse(net->graph, "the optimiser has no variable to train");

    optimizer.rate = rate_input(&optimizer);
    cld_value norm = differentiate(&optimizer, loss, values, count);
    if (optimizer.options.kind != CLD_SGD) prepare_adam(&optimizer);
    for (size_t i = 0, n = 0; i < use_count; i++)
        if (is_trained(&optimizer, &net->uses[i])) descend(&optimizer, net->uses[i], values[n++]);
    free(values);
    return norm;
}
