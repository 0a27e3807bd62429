// Einsum, as a chain of matrix products from left to right.
//
// Every axis has a one-character label. The axes that an ellipsis stands for get hidden labels,
// which end at the same character in every term, so that they broadcast from the right.
#include <string.h>

#include "daemon/compiler/onnx/operator.h"

// The labels of an equation, in the order that an implicit result has them.
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
static const char hidden_labels[MAX_RANK + 1] = "0123456789:;<=>?";

struct einsum_term {
    tensor x;
    const char *labels;
};

struct einsum {
    struct operator_call *call;
    struct arena *arena;
    // Indexed by label. `uses` counts the axes that carry the label in the result and in the inputs
    // not yet multiplied in.
    int64_t sizes[128];
    size_t uses[128];
    int hidden_rank;
};

// The distinct labels of `labels` that are, or are not, `among` the `others`.
static const char *filter_labels(struct einsum *einsum, const char *labels, bool among,
                                 const char *others) {
    char *kept = ARENA_NEW(einsum->arena, char, strlen(labels) + 1), *end = kept;
    for (; *labels; labels++)
        if (!strchr(kept, *labels) && (strchr(others, *labels) != NULL) == among) *end++ = *labels;
    return kept;
}

static const char *still_used(struct einsum *einsum, const char *labels) {
    char *kept = ARENA_NEW(einsum->arena, char, strlen(labels) + 1), *end = kept;
    for (; *labels; labels++)
        if (einsum->uses[(int)*labels]) *end++ = *labels;
    return kept;
}

static const char *joined(struct einsum *einsum, const char *a, const char *b, const char *c) {
    return arena_format(einsum->arena, "%s%s%s", a, b, c);
}

// Reading the equation

// Checks a term's text, and spells out its ellipsis as `hidden` labels.
static const char *spell_out(struct einsum *einsum, const char *text, int hidden) {
    size_t head = strspn(text, LETTERS);
    if (!text[head]) return text;
    if (strncmp(text + head, "...", 3) != 0 || text[head + 3 + strspn(text + head + 3, LETTERS)])
        refuse(einsum->call, "\"%s\" is not a term of an equation", text);
    return arena_format(einsum->arena, "%.*s%s%s", (int)head, text,
                        hidden_labels + MAX_RANK - hidden, text + head + 3);
}

static struct einsum_term read_input(struct einsum *einsum, const char *text, tensor x) {
    int hidden = MAX(rank_of(x) - (int)strlen(spell_out(einsum, text, 0)), 0);
    const char *labels = spell_out(einsum, text, hidden);
    if (strlen(labels) != (size_t)rank_of(x))
        refuse(einsum->call, "the term \"%s\" does not fit %s", text, shape_of(x));
    einsum->hidden_rank = MAX(einsum->hidden_rank, hidden);
    for (int i = 0; i < rank_of(x); i++) {
        int64_t *size = &einsum->sizes[(int)labels[i]];
        if (einsum->uses[(int)labels[i]]++ == 0 || *size == 1) *size = size_of(x, i);
        else if (size_of(x, i) != 1)
            graph_match(x->graph, *size, size_of(x, i), "the sizes of a label differ",
                        input(einsum->call, 0), x);
    }
    return (struct einsum_term){x, labels};
}

// With no arrow, the result has the ellipsis and then the letters that occur once.
static const char *implicit_result(struct einsum *einsum) {
    char *text = ARENA_NEW(einsum->arena, char, sizeof LETTERS), *end = text;
    for (const char *letter = LETTERS; *letter; letter++)
        if (einsum->uses[(int)*letter] == 1) *end++ = *letter;
    return joined(einsum, "...", text, "");
}

static const char *read_result(struct einsum *einsum, const char *text) {
    const char *labels = spell_out(einsum, text, einsum->hidden_rank);
    for (const char *label = labels; *label; label++)
        if (einsum->uses[(int)*label]++ == 0 || strchr(label + 1, *label))
            refuse(einsum->call, "'%c' must occur in an input, and once in the result", *label);
    return labels;
}

static char *without_spaces(struct arena *arena, const char *text) {
    char *kept = ARENA_NEW(arena, char, strlen(text) + 1), *end = kept;
    for (; *text; text++)
        if (*text != ' ') *end++ = *text;
    return kept;
}

// Fills in a term per input, and returns the labels of the result.
static const char *read_equation(struct einsum *einsum, struct einsum_term *terms) {
    struct operator_call *call = einsum->call;
    if (!has_attribute(call, "equation")) refuse(call, "attribute \"equation\" is missing");
    char *rest = without_spaces(einsum->arena, string_attribute(call, "equation", ""));
    char *arrow = strstr(rest, "->");
    if (arrow) *arrow = '\0';
    for (size_t i = 0; i < call->input_count; i++) {
        if (!rest) refuse(call, "the equation has fewer terms than there are inputs");
        terms[i] = read_input(einsum, strsep(&rest, ","), input(call, i));
    }
    if (rest) refuse(call, "the equation has more terms than there are inputs");
    return read_result(einsum, arrow ? arrow + 2 : implicit_result(einsum));
}

// Evaluating the equation

static struct shape shape_for(struct einsum *einsum, const char *labels) {
    struct shape shape = {0};
    for (; *labels; labels++) append_dim(einsum->call->graph, &shape, einsum->sizes[(int)*labels]);
    return shape;
}

// One view that transposes, broadcasts, and takes the diagonal where the term repeats a label.
static tensor arrange(struct einsum *einsum, struct einsum_term term, const char *labels) {
    struct layout from = layout_dense(&term.x->shape), to = {shape_for(einsum, labels)};
    for (int i = 0; i < rank_of(term.x); i++)
        if (size_of(term.x, i) != 1)
            to.strides[strchr(labels, term.labels[i]) - labels] += from.strides[i];
    return view(term.x, to);
}

// Sums over the labels that are not `wanted`.
static struct einsum_term keep_only(struct einsum *einsum, struct einsum_term term,
                                    const char *wanted) {
    const char *kept = filter_labels(einsum, term.labels, true, wanted);
    const char *summed = filter_labels(einsum, term.labels, false, wanted);
    tensor x = arrange(einsum, term, joined(einsum, kept, summed, ""));
    axis_set axes = AXES(strlen(kept), rank_of(x));
    if (axes) x = squeeze(cast(reduce(ADD, widen(x), axes), x->type), axes);
    return (struct einsum_term){x, kept};
}

static tensor as_matrices(struct einsum *einsum, struct einsum_term term, const char *batch,
                          const char *rows, const char *columns) {
    tensor x = arrange(einsum, term, joined(einsum, batch, rows, columns));
    int first_row = (int)strlen(batch), first_column = first_row + (int)strlen(rows);
    return merge_axes(merge_axes(x, first_column, rank_of(x)), first_row, first_column);
}

static struct einsum_term contract(struct einsum *einsum, struct einsum_term a,
                                   struct einsum_term b) {
    const char *wanted = still_used(einsum, joined(einsum, a.labels, b.labels, ""));
    a = keep_only(einsum, a, joined(einsum, wanted, b.labels, ""));
    b = keep_only(einsum, b, joined(einsum, wanted, a.labels, ""));
    const char *shared = filter_labels(einsum, a.labels, true, b.labels);
    const char *batch = filter_labels(einsum, shared, true, wanted);
    const char *inner = filter_labels(einsum, shared, false, wanted);
    const char *rows = filter_labels(einsum, a.labels, false, shared);
    const char *columns = filter_labels(einsum, b.labels, false, shared);
    const char *labels = joined(einsum, batch, rows, columns);
    if (!*inner)
        return (struct einsum_term){
            multiply(arrange(einsum, a, labels), arrange(einsum, b, labels)), labels};
    tensor product = matmul(as_matrices(einsum, a, batch, rows, inner),
                            as_matrices(einsum, b, batch, inner, columns));
    return (struct einsum_term){reshape(product, shape_for(einsum, labels)), labels};
}

// Marks the term's labels as no longer waiting to be multiplied in.
static struct einsum_term consume(struct einsum *einsum, struct einsum_term term) {
    for (const char *label = term.labels; *label; label++) einsum->uses[(int)*label]--;
    return term;
}

static tensor lower_einsum(struct operator_call *call) {
    struct einsum einsum = {call, &call->graph->arena};
    struct einsum_term *terms = ARENA_NEW(einsum.arena, struct einsum_term, call->input_count);
    const char *result = read_equation(&einsum, terms);
    struct einsum_term total = consume(&einsum, terms[0]);
    for (size_t i = 1; i < call->input_count; i++)
        total = contract(&einsum, total, consume(&einsum, terms[i]));
    return arrange(&einsum, keep_only(&einsum, total, result), result);
}

OPERATOR_FAMILY(einsum) = {
    {"Einsum", lower_einsum, 1, MANY, 1, "equation"},
    {0},
};
