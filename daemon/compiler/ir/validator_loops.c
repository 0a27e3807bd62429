// The invariants of loops.
#include "daemon/compiler/ir/loop.h"
#include "daemon/compiler/ir/validator.h"

static bool is_stored_in(const struct node *node, const struct loop *loop) {
    return node->is_result && node->loop == loop;
}

static bool has_room_for(const struct node *node, const struct node *value, int64_t times) {
    return node->type == value->type && count_of(node) == times * count_of(value);
}

static const char *check_end(const struct node *end) {
    const struct loop *loop = loop_of(end);
    REQUIRE(loop && loop->outer == end->loop && loop->depth < MAX_LOOP_DEPTH,
            "its body is not directly inside its own loop");
    REQUIRE(end->repeat.trips > 0, "it makes no trip");
    REQUIRE(2 * end->repeat.carried <= end->operand_count, "a carried value has no next value");
    node_list values = loop_values(end);
    for (size_t i = 0; i < values.count; i++)
        REQUIRE(is_stored_in(values.items[i], loop), "a value is not stored in its body");
    for (size_t i = 0; i < end->repeat.carried; i++) {
        const struct node *carried = end->operands[i];
        REQUIRE(carried->primitive == CARRIED && carried->loop == loop,
                "it carries a value of another loop");
        REQUIRE(has_room_for(carried, values.items[i], 1), "a carried value changes type or size");
    }
    return NULL;
}

static const char *check_result(const struct node *result) {
    const struct node *end = result->operands[0];
    size_t index = result->loop_value;
    REQUIRE(end->primitive == LOOP_END && index < loop_values(end).count,
            "its loop has no such value");
    REQUIRE(has_room_for(result, loop_values(end).items[index],
                         index < end->repeat.carried ? 1 : end->repeat.trips),
            "its type or size does not follow from its loop's");
    return NULL;
}

const char *check_loop_primitive(const struct node *node) {
    REQUIRE(!node->is_result, "it lies in its loop's buffer, yet is marked as a result");
    if (node->primitive == LOOP_END) return check_end(node);
    if (node->primitive == LOOP_RESULT) return check_result(node);
    REQUIRE(node->loop && is_stored_in(node->operands[0], node->loop->outer) &&
                has_room_for(node, node->operands[0], 1),
            "its first value is not stored just outside its loop");
    return NULL;
}

const char *check_scope(const struct node *node) {
    REQUIRE(!node->loop || !node->constant, "it is in a loop, yet is marked constant");
    for (size_t i = 0; i < node->operand_count && node->primitive != LOOP_END; i++) {
        const struct loop *loop = node->loop;
        while (loop && loop != node->operands[i]->loop) loop = loop->outer;
        REQUIRE(loop == node->operands[i]->loop, "it reads a value of a loop that it is not in");
    }
    return NULL;
}
