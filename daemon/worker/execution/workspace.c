#include "daemon/worker/execution/workspace.h"

void workspace_deinit(struct workspace *workspace) {
    for (size_t i = 0; i < workspace->blocks.count; i++) block_unref(workspace->blocks.items[i]);
    for (size_t i = 0; i < workspace->resources.count; i++)
        resource_free(workspace->resources.items[i]);
    for (size_t i = 0; i < workspace->wraps.count; i++) memory_free(workspace->wraps.items[i]);
    staging_return(&workspace->memory->staging, &workspace->slab);
}

struct place workspace_keep(struct workspace *workspace, struct block *block) {
    if (!block) return (struct place){0};
    LIST_ADD(workspace->arena, workspace->blocks, block);
    return (struct place){block->memory};
}

struct place workspace_allocate(struct workspace *workspace, size_t size) {
    return workspace_keep(workspace, block_take(workspace->memory->pool, size, workspace->error));
}

void *workspace_allocate_host(struct workspace *workspace, size_t size) {
    return staging_take(&workspace->memory->staging, &workspace->slab, workspace->arena, size);
}

struct place workspace_host_place(const struct workspace *workspace, const char *bytes) {
    return staging_place(&workspace->memory->staging, &workspace->slab, bytes);
}

struct place workspace_wrap(struct workspace *workspace, char *bytes, size_t size) {
    struct memory *wrap =
        memory_wrap(workspace->memory->worker->device, bytes, size, workspace->error);
    LIST_ADD(workspace->arena, workspace->wraps, wrap);
    return (struct place){wrap};
}
