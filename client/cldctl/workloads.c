#include "client/cldctl/workloads.h"

#include <math.h>
#include <stdbool.h>

// Sizes at which a GPU is busy, and a CPU takes a fraction of a second.
enum { SIZE = 1024, SIDE = 112, CHANNELS = 64, TAPS = 9, HEADS = 8, LENGTH = 512, FEATURES = 64 };
enum { TIMES = 8, SEQUENCES = 32, UNITS = 64, GATES = 4 }; // Of a recurrent layer.
enum { STEPS = 64 };                                       // Of 8-bit numbers, from 0 to 1.
#define PIXELS ((int64_t)SIDE * SIDE)

static cld_value product(cld_graph *graph, const cld_value *x) {
    return cld_matmul(graph, x[0], x[1]);
}

static double product_answer(const float *const *x, int64_t index) {
    double sum = 0;
    for (int64_t k = 0; k < SIZE; k++)
        sum += (double)x[0][index / SIZE * SIZE + k] * x[1][k * SIZE + index % SIZE];
    return sum;
}

static cld_value in_8_bits(cld_graph *graph, cld_value x) {
    cld_value scale = cld_f32(graph, 1.0f / STEPS);
    cld_value zero = cld_constant(graph, CLD_I8, CLD_SCALAR, &(int8_t){0});
    return CLD_OP(graph, "DequantizeLinear", CLD_OP(graph, "QuantizeLinear", x, scale, zero),
                  scale);
}

static cld_value int8_product(cld_graph *graph, const cld_value *x) {
    return cld_matmul(graph, in_8_bits(graph, x[0]), in_8_bits(graph, x[1]));
}

static double int8_product_answer(const float *const *x, int64_t index) {
    double sum = 0;
    for (int64_t k = 0; k < SIZE; k++)
        sum += rint(STEPS * (double)x[0][index / SIZE * SIZE + k]) *
               rint(STEPS * (double)x[1][k * SIZE + index % SIZE]);
    return sum / STEPS / STEPS;
}

static cld_value convolution(cld_graph *graph, const cld_value *x) {
    cld_value y = CLD_OP(graph, "Conv", x[0], x[1]);
    cld_set_string(graph, "auto_pad", "SAME_UPPER");
    return y;
}

static cld_value depthwise(cld_graph *graph, const cld_value *x) {
    cld_value y = convolution(graph, x);
    cld_set_int(graph, "group", CHANNELS);
    return y;
}

// One channel of the image under one filter of 3 x 3.
static double filtered(const float *image, const float *filter, int64_t pixel) {
    double sum = 0;
    for (int64_t tap = 0; tap < TAPS; tap++) {
        int64_t y = pixel / SIDE + tap / 3 - 1, x = pixel % SIDE + tap % 3 - 1;
        bool is_inside = y >= 0 && y < SIDE && x >= 0 && x < SIDE;
        if (is_inside) sum += (double)image[y * SIDE + x] * filter[tap];
    }
    return sum;
}

static double convolution_answer(const float *const *x, int64_t index) {
    double sum = 0;
    for (int64_t channel = 0, filter = index / PIXELS; channel < CHANNELS; channel++)
        sum += filtered(x[0] + channel * PIXELS, x[1] + (filter * CHANNELS + channel) * TAPS,
                        index % PIXELS);
    return sum;
}

static double depthwise_answer(const float *const *x, int64_t index) {
    int64_t channel = index / PIXELS;
    return filtered(x[0] + channel * PIXELS, x[1] + channel * TAPS, index % PIXELS);
}

static cld_value attention(cld_graph *graph, const cld_value *x) {
    return CLD_OP(graph, "Attention", x[0], x[1], x[2]);
}

static double attention_answer(const float *const *x, int64_t index) {
    int64_t query = index / FEATURES, first_key = query / LENGTH * LENGTH;
    double sum = 0, total = 0;
    for (int64_t key = first_key; key < first_key + LENGTH; key++) {
        double score = 0;
        for (int64_t i = 0; i < FEATURES; i++)
            score += (double)x[0][query * FEATURES + i] * x[1][key * FEATURES + i];
        double weight = exp(score / sqrt((double)FEATURES));
        sum += weight * x[2][key * FEATURES + index % FEATURES];
        total += weight;
    }
    return sum / total;
}

// Smaller weights keep the layer from amplifying its rounding errors.
#define DAMPING 0.125f

static cld_value lstm(cld_graph *graph, const cld_value *x) {
    cld_value first = cld_constant(graph, CLD_I64, CLD_SHAPE(1), &(int64_t){0}), inputs[3];
    for (int i = 0; i < 3; i++) inputs[i] = CLD_OP(graph, "Squeeze", x[i], first);
    for (int i = 1; i < 3; i++)
        inputs[i] = CLD_OP(graph, "Mul", inputs[i], cld_f32(graph, DAMPING));
    return cld_op(graph, "LSTM", 3, inputs);
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }

static double lstm_answer(const float *const *x, int64_t index) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    double hidden[UNITS] = {0}, cells[UNITS] = {0};
    for (int64_t row = index / UNITS % SEQUENCES; row <= index / UNITS; row += SEQUENCES) {
        double sums[GATES][UNITS] = {0};
        for (int64_t i = 0; i < (int64_t)GATES * UNITS; i++)
            for (int64_t k = 0; k < UNITS; k++)
                sums[i / UNITS][i % UNITS] +=
                    DAMPING * ((double)x[0][row * UNITS + k] * x[1][i * UNITS + k] +
                               hidden[k] * x[2][i * UNITS + k]);
        for (int i = 0; i < UNITS; i++) {
            cells[i] = logistic(sums[FORGET][i]) * cells[i] +
                       logistic(sums[INPUT][i]) * tanh(sums[CANDIDATE][i]);
            hidden[i] = logistic(sums[OUTPUT][i]) * tanh(cells[i]);
        }
    }
    return hidden[index % UNITS];
}

const struct workload workloads[] = {
    {"product",
     product,
     product_answer,
     2.0 * SIZE *SIZE *SIZE,
     {{1, 1, SIZE, SIZE}, {1, 1, SIZE, SIZE}}},
    {"product of one row",
     product,
     product_answer,
     2.0 * SIZE *SIZE,
     {{1, 1, 1, SIZE}, {1, 1, SIZE, SIZE}}},
    {"product in 8 bits",
     int8_product,
     int8_product_answer,
     2.0 * SIZE *SIZE *SIZE,
     {{1, 1, SIZE, SIZE}, {1, 1, SIZE, SIZE}}},
    {"convolution",
     convolution,
     convolution_answer,
     2.0 * SIDE *SIDE *CHANNELS *CHANNELS *TAPS,
     {{1, CHANNELS, SIDE, SIDE}, {CHANNELS, CHANNELS, 3, 3}}},
    {"depthwise convolution",
     depthwise,
     depthwise_answer,
     2.0 * SIDE *SIDE *CHANNELS *TAPS,
     {{1, CHANNELS, SIDE, SIDE}, {CHANNELS, 1, 3, 3}}},
    {"attention",
     attention,
     attention_answer,
     4.0 * HEADS *LENGTH *LENGTH *FEATURES,
     {{1, HEADS, LENGTH, FEATURES}, {1, HEADS, LENGTH, FEATURES}, {1, HEADS, LENGTH, FEATURES}}},
    {"LSTM",
     lstm,
     lstm_answer,
     4.0 * TIMES *SEQUENCES *GATES *UNITS *UNITS,
     {{1, TIMES, SEQUENCES, UNITS},
      {1, 1, (int64_t)GATES *UNITS, UNITS},
      {1, 1, (int64_t)GATES *UNITS, UNITS}}},
    {0},
};
