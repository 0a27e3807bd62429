// Making variables: their first values, from a seed or from an ONNX file.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/train/net.h"

// SplitMix64, as on the device. Its nth number needs no earlier one.
static uint64_t nth_number(uint64_t key, uint64_t n) {
    uint64_t x = key + (n + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

// From 0 up to but not including 1.
static double uniform(uint64_t key, uint64_t n) {
    return ldexp((double)(nth_number(key, n) >> 11), -53);
}

static double fill_value(int32_t fill, uint64_t key, uint64_t n) {
    if (fill == CLD_FILL_CONSTANT) return 1;
    if (fill == CLD_FILL_UNIFORM) return 2 * uniform(key, n) - 1;
    return sqrt(-2 * log(1 - uniform(key, 2 * n))) * cos(2 * M_PI * uniform(key, 2 * n + 1));
}

// Makes a variable's initial values. Their random key comes from the variable's name, so adding a
// layer leaves the other layers' values as they were.
static float *filled(uint64_t key, const char *name, int64_t count,
                     const cld_variable_options *options) {
    for (; *name; name++) key = nth_number(key, (unsigned char)*name);
    float *values = calloc((size_t)count + 1, sizeof *values);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = (float)(options->scale * fill_value(options->fill, key, (uint64_t)i));
    return values;
}

static bool is_float(cld_type type) {
    return type == CLD_F32 || type == CLD_F64 || type == CLD_F16 || type == CLD_BF16;
}

static const char *problem_of(const char *name, cld_type type,
                              const cld_variable_options *options) {
    if (!strncmp(name, OWN_PREFIX, strlen(OWN_PREFIX)) || !strcmp(name, "__metadata__"))
        return "has a name that is taken";
    if (type == CLD_F32) return NULL;
    if (type >= CLD_F8E4M3FN && cld_type_size(type)) return "cannot have a storage type";
    if (is_float(type) && !options->frozen) return "must be f32, or frozen";
    return !options->elements && options->scale != 0 ? "must be f32 to have a fill" : NULL;
}

static const cld_variable_info *make(cld_net *net, const char *name, cld_type type, cld_shape shape,
                                     const cld_variable_options *options) {
    struct failure failure = {0};
    const char *problem = problem_of(name, type, options);
    if (problem) fail(&failure, CLD_INVALID, "variable \"%s\" %s", name, problem);
    float *values = NULL;
    if (!problem && !options->elements && options->scale != 0 &&
        !(values = filled(net->model->seed, name, cld_shape_count(shape), options)))
        fail(&failure, CLD_NO_MEMORY, "variable \"%s\": out of memory", name);
    const cld_variable_info *variable = NULL;
    if (!failure.status)
        variable = model_add(net->model, name, type, shape, values ? values : options->elements,
                             type == CLD_F32 && !options->frozen, &failure);
    free(values);
    if (!variable) cld_graph_fail(net->graph, failure.status, failure.message);
    return variable;
}

cld_value cld_variable(cld_net *net, const char *name, cld_type type, cld_shape shape,
                       const cld_variable_options *options) {
    if (!net_is_open(net)) return CLD_NONE;
    if (!name || !*name) return graph_refuse(net->graph, "a variable needs a name");
    if ((shape.rank && !shape.dims) || cld_shape_count(shape) < 0)
        return graph_refuse(net->graph, "variable \"%s\" has an open or invalid shape", name);
    cld_variable_options known;
    if (!options_read(&known, sizeof known, options)) {
        cld_graph_fail(net->graph, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_variable_options));
        return CLD_NONE;
    }
    if (known.fill < CLD_FILL_CONSTANT || known.fill > CLD_FILL_NORMAL)
        return graph_refuse(net->graph, "variable \"%s\" has an unknown fill", name);
    const cld_variable_info *variable = model_find(net->model, name);
    if (!variable && !(variable = make(net, name, type, shape, &known))) return CLD_NONE;
    cld_type had = cld_tensor_type(variable->tensor);
    if (had != type || !shape_equal(cld_tensor_shape(variable->tensor), shape))
        return graph_refuse(net->graph, "variable \"%s\" is %s, not %s", name,
                            describe(had, cld_tensor_shape(variable->tensor)).text,
                            describe(type, shape).text);
    return net_use(net, variable);
}

// ONNX files

static float from_f16(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                     : ldexpf((float)fraction, -24);
    return bits >> 15 ? -magnitude : magnitude;
}

static float element_as_f32(cld_type type, const char *bytes) {
    union {
        double f64;
        float f32;
        uint32_t word;
        uint16_t half;
    } element = {0};
    memcpy(&element, bytes, cld_type_size(type));
    if (type == CLD_F64) return (float)element.f64;
    if (type == CLD_F16) return from_f16(element.half);
    if (type == CLD_BF16) element.word = (uint32_t)element.half << 16;
    return element.f32;
}

struct import {
    cld_net *net;
    const char *patterns;
    size_t matched;
};

static cld_value import_initializer(void *context, const char *name, cld_type type, cld_shape shape,
                                    const void *elements) {
    struct import *import = context;
    if (!matches(import->patterns, name)) return CLD_NONE;
    import->matched++;
    size_t count = (size_t)cld_shape_count(shape);
    float *values = calloc(count + 1, sizeof *values);
    if (!values) cld_graph_fail(import->net->graph, CLD_NO_MEMORY, "out of memory");
    for (size_t i = 0; values && i < count; i++)
        values[i] = element_as_f32(type, (const char *)elements + i * cld_type_size(type));
    cld_value value =
        cld_variable(import->net, name, CLD_F32, shape, CLD_VARIABLE_OPTIONS(.elements = values));
    free(values);
    return type == CLD_F32 ? value : cld_cast(import->net->graph, value, type);
}

void cld_net_add_onnx(cld_net *net, const char *path, const char *trainable, size_t input_count,
                      const cld_onnx_link *inputs, size_t output_count, cld_onnx_link *outputs) {
    struct import import = {net, trainable};
    bool imports = net_is_open(net) && trainable;
    cld_onnx_add_with(
        cld_net_graph(net), path, input_count, inputs, output_count, outputs,
        CLD_ONNX_OPTIONS(.replace = imports ? import_initializer : NULL, .context = &import));
    if (imports && path && !import.matched)
        graph_refuse(net->graph, "%s: no initializer of floats matches \"%s\"", path, trainable);
}
