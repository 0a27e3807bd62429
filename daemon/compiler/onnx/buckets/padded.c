#include "daemon/compiler/onnx/buckets/padded.h"

#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/onnx/excess_precision.h"

enum { MOST_SHARED_IOTAS = 32 };

tensor lower_plainly(const struct padded_call *padded) {
    for (size_t i = 0; i < padded->call->input_count; i++)
        padded->call->inputs[i] = padded->inputs[i].x;
    return lower_with_excess_precision(padded->call, padded->info);
}

tensor numbers_at(struct padded value, tensor slack) {
    tensor x = value.x;
    if (!value.slopes) return x;
    tensor slopes = literal(x->graph, CLD_I64, x->shape, value.slopes);
    return subtract(x, cast(multiply(slopes, slack), x->type));
}

tensor true_size(struct bucket *bucket, struct padded value, int axis) {
    tensor size = integer(value.x->graph, size_of(value.x, axis));
    return value.axes & AXIS(axis) ? subtract(size, bucket->slack) : size;
}

tensor shared_iota(struct bucket *bucket, int64_t count) {
    struct graph *graph = bucket->slack->graph;
    size_t searched = MIN(bucket->iotas.count, MOST_SHARED_IOTAS);
    for (size_t i = 0; i < searched; i++)
        if (count_of(bucket->iotas.items[i]) == count) return bucket->iotas.items[i];
    LIST_ADD(&graph->arena, bucket->iotas, iota(graph, count));
    return bucket->iotas.items[bucket->iotas.count - 1];
}

// All layers share their arithmetic on places, which would so be stored, by a launch for each step
// of it. This has each reader compute x for itself, from `stored`, which may be NULL.
static tensor in_each_reader(tensor x, tensor stored) {
    tensor node = memory_of(x, &(struct layout){0});
    if (node == stored || !is_elementwise(node->primitive) || node->is_recomputed) return x;
    for (size_t i = 0; i < node->operand_count; i++) in_each_reader(node->operands[i], stored);
    return recomputed(x);
}

tensor is_real(struct bucket *bucket, struct padded value) {
    tensor real = NULL;
    for (int axis = 0; axis < rank_of(value.x); axis++) {
        if (!(value.axes & AXIS(axis))) continue;
        tensor place = unsqueeze(shared_iota(bucket, size_of(value.x, axis)),
                                 AXES(1, rank_of(value.x) - axis));
        tensor is_inside = less(place, true_size(bucket, value, axis));
        real = real ? binary(AND, real, is_inside) : is_inside;
    }
    return real ? in_each_reader(real, NULL) : number(value.x->graph, CLD_BOOL, 1);
}

struct padded filled(struct bucket *bucket, struct padded value, tensor filler) {
    if (!value.axes || (value.filler && value.filler->known->whole == filler->known->whole))
        return value;
    return (struct padded){where(is_real(bucket, value), value.x, filler), value.axes, filler};
}

struct padded zero_filled(struct bucket *bucket, struct padded value) {
    return filled(bucket, value, like(value.x, 0));
}

// Packed values. A line is a run of places along the padded axis, and a row is one such place.

static tensor as_rows(tensor x, int axis) {
    return merge_axes(merge_axes(x, axis + 1, rank_of(x)), 0, axis + 1);
}

static int64_t line_count(tensor x, int axis) { return shape_count_over(&x->shape, AXES(0, axis)); }

// The line to which each row of the value belongs once it is packed. Rows beyond the job's own
// count as the last line's.
static tensor lines_of_rows(struct bucket *bucket, struct padded value, int axis) {
    int64_t lines = line_count(value.x, axis);
    tensor rows = shared_iota(bucket, lines * size_of(value.x, axis));
    return minimum(divide(rows, true_size(bucket, value, axis)), like(rows, (double)lines - 1));
}

struct padded unpacked(struct bucket *bucket, tensor packed, int axis) {
    struct padded value = {packed, AXIS(axis)};
    tensor length = true_size(bucket, value, axis);
    tensor lines = unsqueeze(shared_iota(bucket, line_count(packed, axis)), AXIS(1));
    tensor places = minimum(shared_iota(bucket, size_of(packed, axis)), plus(length, -1));
    tensor rows = in_each_reader(add(multiply(lines, length), places), NULL);
    value.x = reshape(gather(as_rows(packed, axis), rows, 0), packed->shape);
    value = zero_filled(bucket, value);
    value.packed = packed;
    return value;
}

tensor packed_form(struct bucket *bucket, struct padded value) {
    int axis = __builtin_ctz(value.axes);
    if (value.packed || line_count(value.x, axis) <= 1)
        return value.packed ? value.packed : value.x;
    tensor lines = lines_of_rows(bucket, value, axis);
    tensor rows = add(shared_iota(bucket, count_of(lines)), multiply(lines, bucket->slack));
    return reshape(gather(as_rows(value.x, axis), rows, 0), value.x->shape);
}

// A page may begin at any row. The last pages of a line run on into the next, or into the rows
// beyond the job's own, which an input would not have.
static void offer_as_pages(struct bucket *bucket, struct padded cache, int axis) {
    enum { PAGE_ROWS = 16 };
    if (size_of(cache.x, axis) % PAGE_ROWS) return;
    tensor rows = as_rows(cache.packed, axis), length = true_size(bucket, cache, axis);
    tensor pool =
        move_axis(windows(rows, 0, size_of(rows, 0) - PAGE_ROWS + 1, 1, PAGE_ROWS, 1), 2, 1);
    tensor lines = unsqueeze(shared_iota(bucket, line_count(cache.x, axis)), AXIS(1));
    tensor starts = slice(shared_iota(bucket, size_of(cache.x, axis)), 0, 0,
                          size_of(cache.x, axis) / PAGE_ROWS, PAGE_ROWS);
    struct paged_cache paged = {unsqueeze(pool, AXES(1, BATCH_AXES)),
                                add(multiply(lines, length), starts), length};
    cache.x->paged_cache = arena_duplicate(&rows->graph->arena, &paged, sizeof paged);
}

// A condition on each row, for all the elements of a value of this shape.
static tensor for_whole_rows(tensor condition, tensor lines, struct shape shape) {
    int64_t rows = count_of(condition);
    condition = unsqueeze(in_each_reader(condition, lines), AXIS(1));
    return reshape(broadcast(condition, SHAPE(rows, shape_count(&shape) / MAX(rows, 1))), shape);
}

// The packed form is made first, since it is mostly an output, and is all that attention needs.
struct padded write_into_past(struct bucket *bucket, struct padded past, tensor fresh,
                              tensor kept) {
    int axis = __builtin_ctz(past.axes);
    double added = (double)size_of(fresh, axis);
    struct shape shape = past.x->shape;
    shape.dims[axis] += size_of(fresh, axis);
    tensor lines =
        lines_of_rows(bucket, (struct padded){broadcast(like(fresh, 0), shape), past.axes}, axis);
    // Each row's number among the past's rows, and where its line ends among them.
    tensor length = true_size(bucket, past, axis);
    tensor row = subtract(shared_iota(bucket, count_of(lines)), times(lines, added));
    tensor line_end = multiply(plus(lines, 1), length), end = line_end;
    if (kept) {
        struct shape by_line = shape;
        for (int i = axis; i < shape.rank; i++) by_line.dims[i] = 1;
        end = add(multiply(lines, length), gather(flatten(broadcast(kept, by_line)), lines, 0));
    }
    tensor old_rows = in_each_reader(minimum(row, plus(line_end, -1)), lines);
    tensor new_rows = in_each_reader(add(times(lines, added), subtract(row, end)), lines);
    tensor old = gather(as_rows(packed_form(bucket, past), axis), old_rows, 0);
    tensor new = reshape(gather(as_rows(fresh, axis), new_rows, 0), shape);
    if (kept)
        new = where(for_whole_rows(less(row, plus(end, added)), lines, shape), new, like(new, 0));
    tensor packed = where(for_whole_rows(less(row, end), lines, shape), reshape(old, shape), new);
    struct padded cache = unpacked(bucket, packed, axis);
    offer_as_pages(bucket, cache, axis);
    return cache;
}

struct padded append_to_past(struct bucket *bucket, struct padded past, tensor fresh) {
    return write_into_past(bucket, past, fresh, NULL);
}
