// Lowers a decoder for a bucket of lengths, so that its growing cache needs no plan for each token.
//
// The model is lowered at the bucket's greatest length, and its values remember what is padding
// (padded.h). An operator that meets padding has a rule, which keeps the padding out of its result,
// as XLA's dynamic padder does. Nothing is assumed about the model: if an operator has no rule, or
// its rule cannot show that each length of the bucket gets its own result, the lowering fails.
#pragma once

#include "daemon/compiler/onnx/buckets/padded.h"
#include "daemon/compiler/onnx/model.h"

enum { BUCKET_SIZE = 128 };

// A set of an operator's inputs. The last bit stands for all further ones.
typedef uint32_t input_set;
#define INPUT_AT(index) ((input_set)1 << MIN(index, 31))
#define ALL_INPUTS UINT32_MAX

struct padding_rule {
    const char *names; // Of operators, separated by spaces.
    // Returns the first output. Further outputs are plain, unless it sets them.
    struct padded (*lower)(const struct padded_call *padded);
    input_set padded_inputs; // Those that may have padded axes.
    input_set size_inputs;   // Those that keep their slopes. The others become data.
    const char *domain;
    // If the operator extends a cache: 1 + the input that takes it, and the output that gives it.
    size_t past, present;
};

// Tables that a row of zeros ends.
extern const struct padding_rule attention_padding_rules[], operator_padding_rules[];

// A merged decoder has one branch for a prompt and one that extends the cache, and a bool input
// chooses between them. Its buckets are only for jobs that give that input this value.
struct branch_flag {
    bool exists, value;
    size_t input;
};

// The input and the axis whose size is the length of a decoder's cache.
struct decoder_cache {
    size_t input;
    int axis; // 0 if the model is no decoder.
    struct branch_flag flag;
};

struct decoder_cache find_decoder_cache(const struct model *model);

// `axes` has, for each of the model's `inputs`, its one padded axis or none. The inputs are
// replaced by their values, and so is the flag. The slack is one more input of the job, after the
// model's own.
struct bucket *bucket_new(struct graph *graph, const struct model *model, tensor *inputs,
                          const axis_set *axes, struct branch_flag flag);
// Lowers a call, and returns its first output.
tensor bucket_lower(struct bucket *bucket, struct operator_call *call,
                    const struct operator_info *info);
// The result for the model's output x, whose value is `id`. Sets its padded axis, if it has one.
tensor bucket_result(struct bucket *bucket, uint32_t id, tensor x, axis_set *axes);
