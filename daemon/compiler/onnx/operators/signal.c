// Fourier transforms, and the windows and filters that go with them.
//
// Signals are [..., samples, parts], with one part if they are real and two if they are complex.
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "daemon/compiler/onnx/excess_precision.h"
#include "daemon/compiler/onnx/operator.h"

enum {
    MAX_LENGTH = 1 << 28, // Of a transform. It bounds the search for factors.
    MAX_UNSPLIT = 512,    // Longer transforms are split into shorter ones where they can be.
    MAX_MATRIX = 1 << 13, // The longest transform done as one matrix, for lack of factors.
};

enum window_function { HANN, HAMMING, BLACKMAN };

// cos(2 pi quarters / (4 length)). The angle is reduced in integers, so zeros and ones are exact.
static tensor cosine(tensor quarters, int64_t length, cld_type type) {
    tensor turn = like(quarters, 4 * length);
    quarters = binary(REMAINDER, unary(ABS, quarters), turn);
    tensor rest = subtract(like(quarters, length), minimum(quarters, subtract(turn, quarters)));
    return unary(SIN, times(cast(rest, type), M_PI_2 / length));
}

// The twiddle factors, as a real matrix [j, part in, k, part out] that multiplies by exp(sign 2 pi
// i j k / length). Going from one part to the other is a further quarter turn.
static tensor twiddle_factors(tensor x, struct shape shape, int64_t length, int sign) {
    struct graph *graph = x->graph;
    tensor steps = multiply(coordinate(graph, shape, 0), coordinate(graph, shape, 2));
    tensor parts = subtract(coordinate(graph, shape, 1), coordinate(graph, shape, 3));
    return cosine(add(times(steps, 4 * sign), times(parts, length)), length, x->type);
}

// The largest factor up to the square root, which is 1 for a prime.
static int64_t middle_factor(int64_t length) {
    int64_t factor = (int64_t)sqrt(length);
    while (length % factor) factor--;
    return factor;
}

// The unscaled transform of x [lines, samples, parts], as [lines, samples, 2].
static tensor fourier(tensor x, int sign) {
    int64_t lines = size_of(x, 0), length = size_of(x, 1), parts = size_of(x, 2);
    int64_t columns = length > MAX_UNSPLIT ? middle_factor(length) : 1, rows = length / columns;
    if (columns == 1) {
        if (length > MAX_MATRIX)
            graph_fail(x->graph, CLD_UNSUPPORTED, "the length has the large prime factor %" PRId64,
                       length);
        tensor matrix = twiddle_factors(x, SHAPE(length, parts, length, 2), length, sign);
        tensor y = matmul(merge_axes(x, 1, 3), reshape(matrix, SHAPE(length * parts, length * 2)));
        return split_axis(y, 1, 2);
    }
    // Cooley and Tukey: transform the columns of a grid, rotate each element, transform the rows.
    x = fourier(merge_axes(move_axis(split_axis(x, 1, columns), 2, 1), 0, 2), sign);
    tensor twiddles = move_axis(twiddle_factors(x, SHAPE(rows, 2, columns, 2), length, sign), 1, 2);
    x = move_axis(reshape(x, SHAPE(lines, columns, rows, 2, 1)), 1, 2);
    x = reduce(ADD, multiply(x, twiddles), AXIS(3));
    x = fourier(reshape(x, SHAPE(lines * rows, columns, 2)), sign);
    return merge_axes(move_axis(reshape(x, SHAPE(lines, rows, columns, 2)), 1, 2), 1, 3);
}

// Pads the samples with zeros, or crops them.
static tensor fit_length(tensor x, int64_t length) {
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    after[rank_of(x) - 2] = length - size_of(x, -2);
    return pad(x, before, after, like(x, 0));
}

static tensor transform(tensor x, int sign) {
    struct shape shape = x->shape;
    shape.dims[shape.rank - 1] = 2;
    return reshape(fourier(merge_axes(x, 0, rank_of(x) - 2), sign), shape);
}

// Where the terms of a bin cancel, an FFT leaves rounding noise and our exact rotations leave 0.
// Models count on the noise: they take a bin's logarithm, or its phase as Atan(im / re). So every
// real part is moved by 2^-16 of the rounding error of the line's peak. Silence stays 0.
static tensor without_exact_zeros(tensor y, tensor x) {
    double share = x->type == CLD_F64 ? 0x1p-69 : 0x1p-40;
    tensor peak = reduce(MAXIMUM, unary(ABS, x), AXES(rank_of(x) - 2, rank_of(x)));
    tensor is_real = equal(iota(x->graph, 2), integer(x->graph, 0));
    return where(is_real, add(y, times(minimum(peak, like(peak, FLT_MAX)), share)), y);
}

static tensor spectrum(tensor x, bool one_sided) {
    tensor y = without_exact_zeros(transform(x, -1), x);
    return one_sided ? slice(y, -2, 0, size_of(x, -2) / 2 + 1, 1) : y;
}

// The unscaled real signal of a one-sided spectrum. The missing half mirrors the given half, so
// each bin with a mirror image counts twice.
static tensor real_signal(tensor half, int64_t length) {
    half = fit_length(fit_length(half, length / 2 + 1), length);
    tensor bin = coordinate(half->graph, half->shape, -2);
    tensor is_alone = equal(binary(REMAINDER, times(bin, 2), like(bin, length)), like(bin, 0));
    return slice(transform(where(is_alone, half, times(half, 2)), 1), -1, 0, 1, 1);
}

static tensor as_signal(struct operator_call *call, tensor x) {
    if (rank_of(x) < 2 || size_of(x, -1) < 1 || size_of(x, -1) > 2 || !type_is_float(x->type))
        refuse(call, "the signal is %s %s, not floats [...,samples,1 or 2]", type_name(x->type),
               shape_of(x));
    return widen(x);
}

static int64_t length_input(struct operator_call *call, size_t index, int64_t otherwise) {
    int64_t length = optional_input(call, index) ? host_int(call, input(call, index)) : otherwise;
    if (length < 1 || length > MAX_LENGTH)
        refuse(call, "a length of %" PRId64 " is not from 1 to %d", length, MAX_LENGTH);
    return length;
}

static tensor lower_dft(struct operator_call *call) {
    tensor x = as_signal(call, input(call, 0)), y;
    int64_t named = int_attribute(call, "axis", call->opset < 20 ? 1 : -2);
    if (optional_input(call, 2)) named = host_int(call, input(call, 2));
    int axis = resolve_axis(call->graph, named, rank_of(x));
    if (axis == rank_of(x) - 1) refuse(call, "the last axis holds the parts of complex numbers");
    bool inverse = int_attribute(call, "inverse", 0);
    bool one_sided = int_attribute(call, "onesided", 0);
    int64_t given = size_of(x, axis);
    int64_t length = length_input(call, 1, inverse && one_sided ? 2 * (given - 1) : given);

    x = move_axis(x, axis, -2);
    if (inverse) {
        y = one_sided ? real_signal(x, length) : transform(fit_length(x, length), 1);
        y = divide(y, like(y, length));
    } else y = spectrum(fit_length(x, length), one_sided);
    return cast_keeping_precision(move_axis(y, -2, axis), input(call, 0)->type);
}

static tensor lower_stft(struct operator_call *call) {
    // PyTorch's exporter leaves the axis of parts off a real signal.
    bool lacks_parts = rank_of(input(call, 0)) == 2;
    tensor x = lacks_parts ? unsqueeze(input(call, 0), AXIS(2)) : ranked_input(call, 0, 3);
    x = as_signal(call, x);
    tensor window = optional_input(call, 2) ? widen(ranked_input(call, 2, 1)) : NULL;
    int64_t samples = size_of(x, 1), step = length_input(call, 1, 0);
    int64_t length = length_input(call, 3, window ? count_of(window) : samples);
    int64_t count = MAX(samples - length + step, 0) / step;
    tensor frames = transpose(windows(x, 1, count, step, length, 1));
    if (window) frames = multiply(frames, reshape(window, SHAPE(length, 1)));
    tensor y = spectrum(frames, int_attribute(call, "onesided", 1));
    return cast_keeping_precision(y, input(call, 0)->type);
}

static tensor lower_window(struct operator_call *call) {
    static const double terms[][3] = {
        [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
    const double *term = terms[call->variant];
    cld_type type = type_attribute(call, "output_datatype", CLD_F32);
    cld_type real = type == CLD_F64 ? CLD_F64 : CLD_F32;
    tensor at = iota(call->graph, host_int(call, input(call, 0)));
    int64_t period = MAX(count_of(at) - !int_attribute(call, "periodic", 1), 1);
    tensor waves = add(times(cosine(times(at, 4), period, real), term[1]),
                       times(cosine(times(at, 8), period, real), term[2]));
    return cast(plus(waves, term[0]), type);
}

static tensor real_input(struct operator_call *call, size_t index) {
    return cast(reshape(input(call, index), SCALAR), CLD_F32);
}

// Triangles whose corners are evenly spaced in log(1 + hertz / 700), and then moved to whole bins.
static tensor lower_mel_weight_matrix(struct operator_call *call) {
    const double knee = 700;
    int64_t bands = length_input(call, 0, 0), length = length_input(call, 1, 0);
    tensor low = unary(LOG1P, times(real_input(call, 3), 1 / knee));
    tensor high = unary(LOG1P, times(real_input(call, 4), 1 / knee));
    tensor share = times(cast(iota(call->graph, bands + 2), CLD_F32), 1.0 / (bands + 2));
    tensor hertz = times(unary(EXPM1, add(low, multiply(share, subtract(high, low)))), knee);
    tensor corners = unary(FLOOR, divide(times(hertz, length + 1), real_input(call, 2)));

    tensor left = slice(corners, 0, 0, bands, 1), peak = slice(corners, 0, 1, bands, 1);
    tensor right = slice(corners, 0, 2, bands, 1);
    tensor bin = unsqueeze(cast(iota(call->graph, length / 2 + 1), CLD_F32), AXIS(1));
    tensor slope = where(less(bin, peak), divide(subtract(bin, left), subtract(peak, left)),
                         divide(subtract(right, bin), subtract(right, peak)));
    tensor weights = where(equal(bin, peak), like(bin, 1), maximum(slope, like(bin, 0)));
    return cast(weights, type_attribute(call, "output_datatype", CLD_F32));
}

#define SMALL_FACTORS "The prime factors of the length are at most 8,192."

OPERATOR_FAMILY(signal) = {
    {"DFT", lower_dft, 1, 3, 1, "axis inverse onesided", .limits = SMALL_FACTORS},
    {"STFT", lower_stft, 2, 4, 1, "onesided", .limits = SMALL_FACTORS},
    {"HannWindow", lower_window, 1, 1, 1, "output_datatype periodic", HANN},
    {"HammingWindow", lower_window, 1, 1, 1, "output_datatype periodic", HAMMING},
    {"BlackmanWindow", lower_window, 1, 1, 1, "output_datatype periodic", BLACKMAN},
    {"MelWeightMatrix", lower_mel_weight_matrix, 5, 5, 1, "output_datatype"},
    {0},
};
