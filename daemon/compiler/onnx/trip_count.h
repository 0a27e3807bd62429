// Finds how many trips a loop makes, if its condition depends only on numbers that the host knows.
// TensorFlow exports every recurrent layer as such a loop: it carries a counter, and goes on while
// the counter is below a size.
#pragma once

#include "daemon/compiler/onnx/lower.h"

// A loop's body, lowered once. Each list has an item for each carried value.
struct loop_body {
    const struct loop *loop;
    node_list first, carried, next;
    tensor goes_on; // Whether another trip follows.
};

// The trips, up to `most`. 0 if they depend on data, or are too many to count quickly.
int64_t count_trips(struct lowering *lowering, const struct loop_body *body, int64_t most);
