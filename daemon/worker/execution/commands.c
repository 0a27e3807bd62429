#include "daemon/worker/execution/commands.h"

#include "daemon/compiler/codegen/lifetimes.h"

void commands_deinit(struct commands *commands) {
    for (size_t i = 0; i < MOST_SCRATCH_BLOCKS; i++) block_unref(commands->scratch[i]);
}

void commands_reset(struct commands *commands) {
    commands_deinit(commands);
    *commands = (struct commands){commands->workspace, .profile = commands->profile,
                                  .bindings.header = commands->bindings.header};
}

static void add_transfer(struct workspace *workspace, transfer_list *list, struct place place,
                         char *host, size_t size, const struct shared_memory *shared) {
    bool pinned = shared ? shared_memory_is_pinned(shared) : slab_holds(&workspace->slab, host);
    if (size) LIST_ADD(workspace->arena, *list, {place, host, size, pinned});
}

void commands_upload(struct commands *commands, struct place to, char *from, size_t size,
                     const struct shared_memory *shared) {
    add_transfer(commands->workspace, &commands->uploads, to, from, size, shared);
}

void commands_download(struct commands *commands, char *to, struct place from, size_t size,
                       const struct shared_memory *shared) {
    add_transfer(commands->workspace, &commands->downloads, from, to, size, shared);
}

void *commands_read_back(struct commands *commands, struct place from, size_t size) {
    char *bytes = workspace_allocate_host(commands->workspace, size);
    commands_download(commands, bytes, from, size, NULL);
    return bytes;
}

void commands_copy_before(struct commands *commands, struct device_copy copy) {
    LIST_ADD(commands->workspace->arena, commands->before, copy);
}

char *commands_upload_header(struct commands *commands, size_t size) {
    struct workspace *workspace = commands->workspace;
    struct job_header *header = workspace_allocate_host(workspace, size);
    header->nonce = workspace->memory->worker->nonce++;
    commands->bindings.header = workspace_host_place(workspace, (char *)header);
    if (!commands->bindings.header.memory) {
        commands->bindings.header = workspace_allocate(workspace, size);
        commands_upload(commands, commands->bindings.header, (char *)header, size, NULL);
    }
    return (char *)header;
}

void commands_bind_plan(struct commands *commands, struct executable *executable,
                        struct place *values, struct place *results) {
    const struct plan *plan = &executable->plan;
    struct workspace *workspace = commands->workspace;
    struct bindings *bindings = &commands->bindings;
    commands->executable = executable;
    commands->latency_ns = &executable->latency_ns;
    if (plan->uses_header && !bindings->header.memory)
        commands_upload_header(commands, BUFFER_ALIGNMENT);
    for (size_t i = 0; i < MOST_SCRATCH_BLOCKS; i++) {
        if (!plan->scratch_blocks[i]) continue;
        commands->scratch[i] =
            block_take(workspace->memory->pool, plan->scratch_blocks[i], workspace->error);
        bindings->scratch[i] = commands->scratch[i] ? commands->scratch[i]->memory : NULL;
    }
    for (size_t i = 0; i < plan->results.count; i++) {
        const struct result *result = &plan->results.items[i];
        if (!result->origin) continue;
        struct device_copy copy = {results[i], values[result->origin - 1], result->size};
        if (copy.to.memory != copy.from.memory || copy.to.offset != copy.from.offset)
            commands_copy_before(commands, copy);
    }
    bindings->values = values;
    bindings->results = results;
    if (plan->checks.count && plan->uses_header)
        commands->header = commands_read_back(commands, bindings->header, sizeof *commands->header);
}

static bool are_small(const transfer_list *transfers) {
    enum { SMALL = 256 << 10 };
    size_t bytes = 0;
    for (size_t i = 0; i < transfers->count; i++) bytes += transfers->items[i].size;
    return bytes <= SMALL;
}

void commands_choose_way(struct commands *commands, bool is_alone) {
    struct executable *executable = commands->executable;
    bool calls = executable && !commands->profile && executable_takes_calls(executable);
    bool is_brief = calls && executable->suits_one_thread && !commands->operation &&
                    !commands->fills.count && !commands->before.count && !commands->after.count &&
                    are_small(&commands->uploads) && are_small(&commands->downloads);
    commands->bindings.way = is_brief && is_alone ? ON_THIS_THREAD
                             : calls              ? BY_QUEUED_CALLS
                                                  : BY_DRIVER;
}

void commands_check_indices(const struct commands *commands) {
    if (commands->header)
        plan_check_header(&commands->executable->plan, commands->header,
                          commands->workspace->error);
}
