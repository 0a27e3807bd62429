#include "daemon/worker/execution/view.h"

static bool lies_inside(uint64_t offset, const int64_t *strides, const struct shape *shape,
                        size_t elements) {
    __int128 lowest = offset, highest = offset;
    for (int i = 0; i < shape->rank; i++) {
        __int128 reach = (__int128)strides[i] * (shape->dims[i] - 1);
        *(reach < 0 ? &lowest : &highest) += reach;
    }
    return lowest >= 0 && highest < (__int128)elements;
}

// Makes the box as large as OpenCL allows, from the inside out.
static void add_axis(struct view *view, int64_t count, int64_t stride) {
    struct box *box = &view->box;
    bool open = !view->outer_count && stride > 0;
    size_t pitch = (size_t)stride;
    if (open && box->rows == 1 && pitch == box->width) {
        box->width *= count;
    } else if (open && box->rows == 1 && pitch > box->width) {
        *box = (struct box){box->width, count, 1, pitch};
    } else if (open && box->rows > 1 && box->slices == 1 && pitch % box->row_pitch == 0 &&
               pitch >= box->rows * box->row_pitch) {
        box->slices = count;
        box->slice_pitch = pitch;
    } else {
        view->outer[view->outer_count++] = (struct axis_of_boxes){count, stride};
        view->box_count *= count;
    }
}

bool view_init(struct view *view, const Cld__View *wire, const struct shape *shape,
               size_t element_size, size_t tensor_size, const char *what, struct error *error) {
    *view = (struct view){.box = {element_size, 1, 1}};
    if (wire->n_strides && wire->n_strides != (size_t)shape->rank)
        return error_set(error, CLD_INVALID, "%s has %d dimensions and %zu strides", what,
                         shape->rank, wire->n_strides);
    if (!shape_count(shape)) return true;
    int64_t strides[MAX_RANK], dense = 1;
    for (int i = shape->rank; i--; dense *= shape->dims[i])
        strides[i] = wire->n_strides ? wire->strides[i] : dense;
    if (!lies_inside(wire->offset, strides, shape, tensor_size / element_size))
        return error_set(error, CLD_INVALID, "%s reaches outside its tensor of %zu elements", what,
                         tensor_size / element_size);
    view->offset = wire->offset * element_size;
    view->box_count = 1;
    for (int i = shape->rank; i--;)
        if (shape->dims[i] > 1) add_axis(view, shape->dims[i], strides[i] * (int64_t)element_size);
    return view->box_count <= MAX_BOXES ||
           error_set(
               error, CLD_UNSUPPORTED,
               "%s falls into %zu rectangles, and the limit is %d: rearrange it with an operator",
               what, view->box_count, MAX_BOXES);
}

// The largest box that starts `at` bytes into the elements of `whole` and has at most `most` bytes.
static struct box box_within(struct box whole, size_t at, size_t most) {
    size_t column = at % whole.width, row = at / whole.width % whole.rows,
           plane = whole.width * whole.rows;
    if (column || most < whole.width) return (struct box){MIN(most, whole.width - column), 1, 1};
    if (row || most < plane)
        return (struct box){whole.width, MIN(most / whole.width, whole.rows - row), 1,
                            whole.row_pitch};
    whole.slices = MIN(most / plane, whole.slices - at / plane);
    return whole;
}

// Where the byte that is `at` in dense memory lies in the tensor.
static size_t offset_in_tensor(const struct view *view, size_t at) {
    const struct box *box = &view->box;
    size_t row = at / box->width, slice = row / box->rows;
    size_t offset = view->offset + at % box->width + row % box->rows * box->row_pitch +
                    slice % box->slices * box->slice_pitch;
    int64_t rest = (int64_t)(slice / box->slices);
    for (int i = 0; i < view->outer_count; rest /= view->outer[i++].count)
        offset += rest % view->outer[i].count * view->outer[i].stride;
    return offset;
}

void view_copy(const struct view *view, struct queue *queue, struct place tensor,
               struct place dense, struct range bytes, bool scatter, struct error *error) {
    for (size_t at = bytes.first, end = at + bytes.count; at < end;) {
        struct box box = box_within(view->box, at % box_size(&view->box), end - at);
        queue_copy_box(queue,
                       (struct place){tensor.memory, tensor.offset + offset_in_tensor(view, at)},
                       (struct place){dense.memory, dense.offset + at}, &box, scatter, error);
        at += box_size(&box);
    }
}
