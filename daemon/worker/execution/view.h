// A part of a tensor, as boxes that a device can copy.
#pragma once

#include "daemon/compiler/ir/shape.h"
#include "daemon/device/device.h"

enum { MAX_BOXES = 1 << 16 };

// Offsets, sizes and strides are in bytes.
struct view {
    size_t offset;
    struct box box;
    size_t box_count; // 0 if the view is empty.
    struct axis_of_boxes {
        int64_t count, stride;
    } outer[MAX_RANK]; // The innermost first.
    int outer_count;
};

// Checks that the elements lie inside a tensor of `tensor_size` bytes.
bool view_init(struct view *view, const Cld__View *wire, const struct shape *shape,
               size_t element_size, size_t tensor_size, const char *what, struct error *error);

static inline bool view_is_dense(const struct view *view) {
    return view->box_count <= 1 && view->box.rows == 1;
}

static inline size_t box_size(const struct box *box) {
    return box->width * box->rows * box->slices;
}

// Copies a range of the view's bytes to their places in dense memory or, with `scatter`, back.
void view_copy(const struct view *view, struct queue *queue, struct place tensor,
               struct place dense, struct range bytes, bool scatter, struct error *error);
