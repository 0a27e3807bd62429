#include "daemon/server/clients/preloads.h"

#include <libgen.h>
#include <limits.h>
#include <string.h>

#include "daemon/server/io/child.h"

struct preload {
    struct preloads *preloads;
    const char *name;
    struct child *child; // NULL once it has ended.
};

typedef LIST(char *) word_list;

static void add_option(struct arena *arena, word_list *words, const char *option,
                       const char *value) {
    if (value) LIST_ADD(arena, *words, arena_format(arena, "--%s=%s", option, value));
}

// Adds the option once for each of the space-separated values.
static void add_options(struct arena *arena, word_list *words, const char *option,
                        const char *values) {
    char *rest = arena_format(arena, "%s", values ? values : "");
    for (const char *value; (value = strsep(&rest, " \t"));)
        if (*value) add_option(arena, words, option, value);
}

static struct command_line command_for(struct arena *arena, const struct section *section,
                                       const char *socket) {
    const struct model_settings *model = &section->model;
    char self[PATH_MAX] = "";
    uv_exepath(self, &(size_t){sizeof self});
    word_list words = {0};
    LIST_ADD(arena, words, arena_format(arena, "%s/cldctl", dirname(self)));
    LIST_ADD(arena, words, "load");
    add_option(arena, &words, "socket", socket);
    add_option(arena, &words, "name", section->name);
    add_option(arena, &words, "precision", (const char *[]){"f32", "f16"}[model->precision]);
    add_option(arena, &words, "batching",
               (const char *[]){"auto", "declared", "off"}[model->batching]);
    add_option(arena, &words, "devices", model->devices);
    add_option(arena, &words, "pad", model->pad);
    add_options(arena, &words, "fill", model->fill);
    add_options(arena, &words, "shape", model->shape);
    LIST_ADD(arena, words, "--");
    LIST_ADD(arena, words, (char *)model->path);
    LIST_ADD(arena, words, NULL);
    return (struct command_line){words.items[0], words.items};
}

static void on_process_exit(void *owner, const char *how) {
    struct preload *preload = owner;
    const struct preloads *preloads = preload->preloads;
    preload->child = NULL;
    if (preloads->ended) preloads->ended(preloads->owner, preload->name, how);
}

void preloads_start(struct preloads *preloads, uv_loop_t *loop, const struct config *config,
                    const char *socket, preload_handler *ended, void *owner) {
    struct arena *arena = &preloads->arena;
    preloads->ended = ended;
    preloads->owner = owner;
    for (size_t i = 0; i < config->named.count; i++) {
        const struct section *section = &config->named.items[i];
        if (section->kind != SECTION_MODEL) continue;
        struct preload *preload = ARENA_NEW(arena, struct preload, 1);
        struct error error = {0};
        *preload = (struct preload){preloads, section->name};
        LIST_ADD(arena, preloads->all, preload);
        preload->child = child_start(loop, command_for(arena, section, socket), NULL,
                                     on_process_exit, preload, &error);
        if (!preload->child) on_process_exit(preload, error.message);
    }
}

void preloads_stop(struct preloads *preloads) {
    preloads->ended = NULL;
    for (size_t i = 0; i < preloads->all.count; i++)
        child_set_deadline(preloads->all.items[i]->child, 0);
}

void preloads_deinit(struct preloads *preloads) { arena_deinit(&preloads->arena); }

bool preloads_include(const struct preloads *preloads, pid_t pid) {
    for (size_t i = 0; pid && i < preloads->all.count; i++)
        if (child_pid(preloads->all.items[i]->child) == (uint32_t)pid) return true;
    return false;
}

bool preloads_will_publish(const struct preloads *preloads, const char *name) {
    for (size_t i = 0; i < preloads->all.count; i++)
        if (preloads->all.items[i]->child && strcmp(preloads->all.items[i]->name, name) == 0)
            return true;
    return false;
}
