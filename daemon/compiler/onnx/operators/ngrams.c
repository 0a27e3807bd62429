// TfIdfVectorizer: every window of the tokens is compared with every n-gram of the pool.
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/creation.h"

// How often each of `grams` [g,n] occurs in each row of `tokens`, as f32 [rows,g].
static tensor occurrences(tensor tokens, tensor grams, int64_t max_skip) {
    int64_t length = size_of(tokens, 1), n = size_of(grams, 1);
    tensor counts =
        broadcast(number(tokens->graph, CLD_F32, 0), SHAPE(size_of(tokens, 0), size_of(grams, 0)));
    for (int64_t skip = 0; skip <= (n > 1 ? max_skip : 0); skip++) {
        int64_t starts = length - (n - 1) * (skip + 1);
        if (starts <= 0) break;
        tensor seen = unsqueeze(windows(tokens, 1, starts, 1, n, skip + 1), AXIS(1));
        tensor matches = reduce(MINIMUM, equal(seen, unsqueeze(grams, AXIS(1))), AXIS(3));
        counts = add(counts, squeeze(reduce(ADD, cast(matches, CLD_F32), AXIS(2)), AXES(2, 4)));
    }
    return counts;
}

// Counts each n-gram of the pool in a column, in the pool's order: first the n-grams of one token,
// then of two, and so on.
static tensor count_pool(struct operator_call *call, tensor tokens) {
    tensor pool = integer_list(call, ints_attribute(call, "pool_int64s"));
    struct ints starts = ints_attribute(call, "ngram_counts");
    int64_t shortest = required_int(call, "min_gram_length");
    int64_t longest = required_int(call, "max_gram_length");
    int64_t max_skip = required_int(call, "max_skip_count");
    if (shortest < 1 || longest < shortest || max_skip < 0 || starts.count == 0)
        refuse(call, "its lengths, skips or ngram_counts are out of range");

    tensor *counts = ARENA_NEW(&call->graph->arena, tensor, starts.count);
    for (size_t i = 0; i < starts.count; i++) {
        int64_t n = (int64_t)i + 1, start = starts.items[i];
        int64_t end = i + 1 < starts.count ? starts.items[i + 1] : count_of(pool);
        tensor grams = split_axis(slice(pool, 0, start, end - start, 1), 0, n);
        bool counted = n >= shortest && n <= longest;
        counts[i] = occurrences(counted ? tokens : slice(tokens, 1, 0, 0, 1), grams, max_skip);
    }
    return concat(counts, starts.count, 1);
}

static tensor weigh(struct operator_call *call, tensor counts) {
    enum { TF, IDF, TFIDF } mode = choice_attribute(call, "mode", "TF IDF TFIDF");
    if (mode == IDF) counts = minimum(counts, like(counts, 1));
    struct floats weights = floats_attribute(call, "weights");
    if (mode == TF || weights.count == 0) return counts;
    return multiply(counts, broadcast(float_list(call, weights), counts->shape));
}

static tensor lower_tf_idf(struct operator_call *call) {
    tensor x = input(call, 0);
    if (rank_of(x) < 1 || rank_of(x) > 2) refuse(call, "%s is no list or matrix", shape_of(x));
    tensor values = weigh(call, count_pool(call, merge_axes(cast(x, CLD_I64), 0, rank_of(x) - 1)));

    struct ints places = ints_attribute(call, "ngram_indexes");
    if (places.count != (size_t)size_of(values, 1))
        refuse(call, "ngram_indexes does not have a value for each n-gram of the pool");
    int64_t last = -1;
    for (size_t i = 0; i < places.count; i++) {
        if (places.items[i] < 0) refuse(call, "ngram_indexes has a negative value");
        last = MAX(last, places.items[i]);
    }
    tensor zeros = broadcast(like(values, 0), SHAPE(size_of(values, 0), last + 1, 1));
    tensor y = scatter(ADD, zeros, unsqueeze(integer_list(call, places), AXIS(1)),
                       unsqueeze(values, AXIS(2)));
    return squeeze(y, AXIS(2) | (rank_of(x) == 1 ? AXIS(0) : 0));
}

OPERATOR_FAMILY(ngrams) = {
    {"TfIdfVectorizer", lower_tf_idf, 1, 1, 1,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
     "weights",
     .limits = "Integer tokens only."},
    {0},
};
