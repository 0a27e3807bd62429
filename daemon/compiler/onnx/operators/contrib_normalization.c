// ONNX Runtime's layer norms, which take in the sum or the embeddings that come before them. A
// "simplified" norm is an RMS norm: it subtracts no mean.
#include "daemon/compiler/onnx/operators/contrib_quantized.h"
#include "daemon/compiler/onnx/operators/normalization.h"

enum norm_form { CENTERED, SIMPLIFIED };
enum table_form { PLAIN, QUANTIZED };

static const double SMALL_EPSILON = 1e-12f; // BERT's.

struct normalized {
    tensor y, mean, inverse_deviation;
};

static struct normalized normalize(struct operator_call *call, tensor x, axis_set axes,
                                   enum norm_form form, double default_epsilon, tensor gamma) {
    struct moments moments =
        form == SIMPLIFIED ? (struct moments){NULL, x, mean(square(x), axes)} : moments_of(x, axes);
    double epsilon = float_attribute(call, "epsilon", default_epsilon);
    tensor factor = reciprocal(unary(SQRT, plus(moments.variance, epsilon)));
    tensor y =
        multiply(multiply(moments.centered, factor), broadcast(cast(gamma, x->type), x->shape));
    return (struct normalized){
        y, moments.mean ? moments.mean : broadcast(like(x, 0), factor->shape), factor};
}

static axis_set last_axis(tensor x) { return AXIS(resolve_axis(x->graph, -1, rank_of(x))); }

static tensor lower_simplified_norm(struct operator_call *call) {
    tensor x = float_input(call, 0), gamma = input(call, 1);
    axis_set axes = AXES(axis_attribute(call, "axis", -1, rank_of(x)), rank_of(x));
    struct normalized norm = normalize(call, x, axes, SIMPLIFIED, 1e-5f, gamma);
    if (wants_output(call, 1))
        set_output(call, 1,
                   cast(norm.inverse_deviation, type_attribute(call, "stash_type", CLD_F32)));
    return cast(norm.y, gamma->type);
}

// The simplified form has no beta, so its bias comes one input sooner.
static tensor lower_skip_norm(struct operator_call *call) {
    bool has_beta = call->variant == CENTERED;
    tensor sum = add_bias_input(call, add_bias_input(call, float_input(call, 0), 3 + has_beta), 1);
    struct normalized norm =
        normalize(call, sum, last_axis(sum), call->variant, SMALL_EPSILON, input(call, 2));
    set_output(call, 1, cast(norm.mean, CLD_F32));
    set_output(call, 2, cast(norm.inverse_deviation, CLD_F32));
    set_output(call, 3, as_output(call, sum));
    return as_output(call, has_beta ? add_bias_input(call, norm.y, 3) : norm.y);
}

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

// x, which is input `index` or some rows of it, as widened floats. In the quantised form, the
// inputs from WORDS to BETA each have a scale, and then each a zero point, after the mask.
static tensor as_floats(struct operator_call *call, size_t index, tensor x) {
    if (call->variant == PLAIN) return floating(x);
    size_t count = MASK - WORDS, scale = MASK + 1 + index - WORDS;
    return dequantized(x, input(call, scale), input(call, scale + count));
}

static tensor embed(struct operator_call *call, size_t index, tensor ids) {
    tensor table = ranked_input(call, index, 2);
    return as_floats(call, index, gather(table, check_index(ids, size_of(table, 0)), 0));
}

static tensor lower_embed_norm(struct operator_call *call) {
    tensor ids = ranked_input(call, WORD_IDS, 2), mask = optional_input(call, MASK);
    tensor positions = call->variant == PLAIN ? optional_input(call, POSITION_IDS) : NULL;
    if (!positions) positions = iota(call->graph, size_of(ids, 1));
    tensor sum =
        add(embed(call, WORDS, ids), embed(call, POSITIONS, broadcast(positions, ids->shape)));
    if (optional_input(call, SEGMENT_IDS) || optional_input(call, SEGMENTS))
        sum = add(sum, embed(call, SEGMENTS, broadcast(input(call, SEGMENT_IDS), ids->shape)));
    tensor gamma = as_floats(call, GAMMA, input(call, GAMMA));
    tensor y = normalize(call, sum, last_axis(sum), CENTERED, SMALL_EPSILON, gamma).y;
    y = add(y, broadcast(as_floats(call, BETA, input(call, BETA)), y->shape));

    // The length of each sequence, which Attention takes as its mask.
    mask = broadcast(mask ? mask : like(ids, 0), ids->shape);
    tensor lengths = reduce(ADD, cast(equal(mask, like(mask, 1)), CLD_I32), AXIS(1));
    set_output(call, 1, squeeze(lengths, AXIS(1)));
    cld_type type = call->variant == PLAIN ? input(call, WORDS)->type : CLD_F32;
    set_output(call, 2, cast(sum, type));
    return cast(y, type);
}

#define CONTRIB .domain = CONTRIB_DOMAIN

OPERATOR_FAMILY(contrib_normalization) = {
    {"SimplifiedLayerNormalization", lower_simplified_norm, 2, 2, 2, "axis epsilon stash_type",
     .limits = "It is not ONNX's: ONNX Runtime's optimiser writes it into this domain."},
    {"SkipLayerNormalization", lower_skip_norm, 3, 5, 4, "epsilon", CENTERED, CONTRIB},
    {"SkipSimplifiedLayerNormalization", lower_skip_norm, 3, 4, 4, "epsilon", SIMPLIFIED, CONTRIB},
    // mask_index_type only tells ONNX Runtime's shape inference whether there is a second output.
    {"EmbedLayerNormalization", lower_embed_norm, 1, 9, 3, "epsilon mask_index_type", PLAIN,
     CONTRIB},
    {"QEmbedLayerNormalization", lower_embed_norm, 1, 18, 2, "epsilon", QUANTIZED, CONTRIB},
    {0},
};
