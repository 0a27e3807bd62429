#include "daemon/worker/jobs/job_values.h"

#include <string.h>

void job_values_deinit(struct job_values *values) {
    for (size_t i = 0; i < values->count; i++) block_unref(values->memory[i].block);
    arena_deinit(&values->arena);
}

static void *enlarged(struct job_values *values, const void *items, size_t size) {
    void *larger = arena_allocate(&values->arena, values->room, size);
    return values->count ? memcpy(larger, items, values->count * size) : larger;
}

static void add_value(struct job_values *values, struct place place, struct value_memory memory) {
    if (values->count == values->room) {
        values->room = MAX(2 * values->room, 8);
        values->places = enlarged(values, values->places, sizeof *values->places);
        values->memory = enlarged(values, values->memory, sizeof *values->memory);
    }
    values->places[values->count] = place;
    values->memory[values->count++] = memory;
}

void job_values_add_input(struct job_values *values, struct place place) {
    add_value(values, place, (struct value_memory){0});
}

enum { NO_STACK = -1 };

// The number of the stack of which the stage's result is the next row.
static ptrdiff_t stack_of(const struct job *job, size_t result) {
    const struct stage_loop *loop = &job->plan->stage.loop;
    size_t rows_end = job->plan->executable->plan.results.count - loop->state_count;
    if (!loop->ends_trip || result >= rows_end || result < rows_end - loop->stack_count)
        return NO_STACK;
    return (ptrdiff_t)(loop->first_value + loop->stack_count - (rows_end - result));
}

// The capacity that the stack must move to for one more row, or 0 if it has room.
static size_t next_capacity(const struct value_memory *stack, size_t row) {
    return stack->size + row <= stack->capacity ? 0 : MAX(2 * stack->size, stack->size + row);
}

void job_values_demand(const struct job_values *values, const struct job *job,
                       struct demand *demand) {
    const struct plan *plan = &job->plan->executable->plan;
    for (size_t i = 0; i < plan->results.count; i++) {
        ptrdiff_t stack = stack_of(job, i);
        size_t size = plan->results.items[i].size;
        if (stack != NO_STACK) size = next_capacity(&values->memory[stack], size);
        if (stack == NO_STACK || size) demand_block(job, demand, size);
    }
}

static struct place start_of(const struct block *block) {
    return (struct place){block ? block->memory : NULL};
}

// Returns the place of the new row.
static struct place extend(struct job_values *values, struct job *job, size_t number, size_t row) {
    struct value_memory *stack = &values->memory[number];
    size_t capacity = next_capacity(stack, row);
    if (capacity) {
        struct place old = workspace_keep(job->commands.workspace, stack->block);
        values->outgrown += stack->capacity;
        stack->block = block_take(job->jobs->memory->pool, capacity, &job->error);
        stack->capacity = capacity;
        values->places[number] = start_of(stack->block);
        commands_copy_before(&job->commands,
                             (struct device_copy){start_of(stack->block), old, stack->size});
    }
    stack->size += row;
    return (struct place){start_of(stack->block).memory, stack->size - row};
}

void job_values_add_results(struct job_values *values, struct job *job) {
    const struct plan *plan = &job->plan->executable->plan;
    for (size_t i = 0; i < plan->results.count; i++) {
        ptrdiff_t stack = stack_of(job, i);
        size_t size = plan->results.items[i].size;
        if (stack != NO_STACK) {
            add_value(values, extend(values, job, stack, size), (struct value_memory){0});
        } else {
            struct block *block = block_take(job->jobs->memory->pool, size, &job->error);
            add_value(values, start_of(block), (struct value_memory){block, size, size});
        }
    }
}

size_t job_values_end_stage(struct job_values *values, const struct stage *stage) {
    const struct stage_loop *loop = &stage->loop;
    if (!loop->ends_trip) return 0;
    size_t state = loop->first_value + loop->stack_count, next = values->count - loop->state_count;
    size_t freed = values->outgrown;
    for (size_t i = state; i < next; i++) {
        block_unref(values->memory[i].block);
        freed += values->memory[i].capacity;
    }
    memmove(values->places + state, values->places + next,
            loop->state_count * sizeof *values->places);
    memmove(values->memory + state, values->memory + next,
            loop->state_count * sizeof *values->memory);
    values->count = state + loop->state_count;
    values->outgrown = 0;
    return freed;
}
