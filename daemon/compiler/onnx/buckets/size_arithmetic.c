// Each operator here makes every element of its result a convex, a concave or a monotonic function
// of the slack. A convex or concave function is a straight line if three of its points lie on one,
// and a monotonic function is constant if its ends are equal. So three lowerings are a proof.
#include "daemon/compiler/onnx/buckets/size_arithmetic.h"

#include <string.h>

#include "daemon/compiler/onnx/model.h"

#define ON_ALL_INPUTS                                                                              \
    "Abs Add Cast Concat Equal Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mul Neg "  \
    "Sub Where"
#define ON_FIRST_INPUT "Expand Gather Reshape Slice Squeeze Unsqueeze"

// Within these, no product of two numbers wraps around so as to look linear.
enum { MOST_NUMBER = 1 << 30, MOST_SLOPE = 1 << 8 };

static bool is_named(const struct padded_call *padded, const char *names) {
    return !padded->info->domain && word_index(names, padded->info->name) >= 0;
}

static bool has_known_form(const struct padded_call *padded) {
    size_t sloped = is_named(padded, ON_ALL_INPUTS) ? MANY : is_named(padded, ON_FIRST_INPUT);
    for (size_t i = 0; i < padded->call->input_count; i++) {
        const struct padded *input = &padded->inputs[i];
        bool is_data = input->x && !input->x->known && count_of(input->x);
        if (is_data || (input->slopes && i >= sloped)) return false;
    }
    return true;
}

static tensor input_at(const struct padded_call *padded, size_t index, int64_t slack) {
    return numbers_at(padded->inputs[index], integer(padded->call->graph, slack));
}

static tensor result_at(const struct padded_call *padded, int64_t slack) {
    struct padded_call plain = *padded;
    plain.inputs = ARENA_NEW(&padded->call->graph->arena, struct padded, padded->call->input_count);
    for (size_t i = 0; i < padded->call->input_count; i++)
        plain.inputs[i].x = input_at(padded, i, slack);
    return lower_plainly(&plain);
}

// Equality is not monotonic, but two numbers that keep their order never meet on the way.
static bool keep_their_order(const struct padded_call *padded) {
    int64_t most = padded->bucket->most_slack;
    tensor first = less(input_at(padded, 0, 0), input_at(padded, 1, 0));
    tensor last = less(input_at(padded, 0, most), input_at(padded, 1, most));
    return !memcmp(first->known, last->known, count_of(first) * sizeof *first->known);
}

static bool is_within(int64_t number, int64_t most) { return -most <= number && number <= most; }

bool lower_size_arithmetic(const struct padded_call *padded) {
    if (!has_known_form(padded)) return false;
    int64_t most = padded->bucket->most_slack;
    tensor first = result_at(padded, 0), next = result_at(padded, 1),
           last = result_at(padded, most);
    bool keeps_numbers = first->type == CLD_I64 || first->type == CLD_I32;
    bool compares = first->type == CLD_BOOL && !is_named(padded, "Cast");
    if (!first->known || !(keeps_numbers || compares)) return false;
    if (is_named(padded, "Equal") && !keep_their_order(padded)) return false;

    int64_t *slopes = ARENA_NEW(&first->graph->arena, int64_t, count_of(first));
    bool varies = false;
    for (int64_t i = 0; i < count_of(first); i++) {
        int64_t number = first->known[i].whole;
        slopes[i] = number - next->known[i].whole;
        if (number - slopes[i] * most != last->known[i].whole) return false;
        if (slopes[i] && !(is_within(number, MOST_NUMBER) && is_within(slopes[i], MOST_SLOPE)))
            return false;
        varies |= slopes[i];
    }
    padded->outputs[0] = (struct padded){first, .slopes = varies ? slopes : NULL};
    return true;
}
