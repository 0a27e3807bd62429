#include "daemon/compiler/codegen/expression_cache.h"

#include <pthread.h>
#include <stdlib.h>

enum { BUCKETS = 256, MOST_BYTES = 1 << 20 };

struct entry {
    const struct entry *next;
    struct expression_form form;
    struct written_expression expression;
};

struct expression_cache {
    pthread_mutex_t lock; // For adding. An entry never changes once it is in its bucket.
    struct arena arena;
    const struct entry *_Atomic buckets[BUCKETS];
};

struct expression_cache *expression_cache_new(void) {
    struct expression_cache *cache = allocate(1, sizeof *cache);
    pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

void expression_cache_free(struct expression_cache *cache) {
    if (!cache) return;
    arena_deinit(&cache->arena);
    free(cache);
}

// Forms

// Two bits for each dimension: the text tells strides of 0 and of 1 from all others.
static uint32_t stride_classes(const struct group *group, const struct access *access) {
    uint32_t classes = 0;
    for (int i = 0; i < group->domain.rank; i++)
        classes = classes << 2 | (uint32_t)MIN((uint64_t)access->strides[i], 2);
    return classes;
}

static uint32_t four_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    return a << 24 | b << 16 | c << 8 | d;
}

static uint32_t *add_term(uint32_t *word, const struct term *term) {
    const struct node *node = term->node;
    uint32_t operation = 0, stored = 0;
    if (term->kind == TERM_REDUCE) operation = node->combine.by;
    if (term->kind == TERM_COMPUTE) operation = node->primitive;
    if (term->kind == TERM_COMPUTE && node->is_recomputed) stored = UINT8_MAX;
    if (term->kind == TERM_LOAD) stored = node->stored;
    if (operation == GATHER) stored = node->operands[0]->stored;
    *word++ = four_bytes(term->kind, operation, node->type, stored);
    *word++ = (uint32_t)term->index;
    if (has_address(term)) *word++ = stride_classes(term->group, &term->access);
    for (size_t i = 0; i < LENGTH(term->operands); i++)
        if (term->operands[i]) *word++ = (uint32_t)resolved(term->operands[i])->index;
    return word;
}

struct expression_form expression_form_of(const struct writer *writer, int traversal,
                                          int lane_axis) {
    enum { GROUP_WORDS = 6, TERM_WORDS = 5 }; // At most.
    const struct group *group = writer->group;
    uint32_t *words = ARENA_NEW(&writer->planner->graph->arena, uint32_t,
                                GROUP_WORDS + TERM_WORDS * group->terms.count);
    uint32_t *word = words, roles = 0, sizes = 0;
    for (int i = 0; i < group->domain.rank; i++) roles = roles << 2 | group->roles[i];
    *word++ = four_bytes(traversal, writer->lanes, lane_axis + 1, group->domain.rank);
    *word++ = roles;
    for (int i = 0; i < group->domain.rank; i++) sizes = sizes << 2 | written_size(writer, i);
    *word++ = sizes;
    *word++ = four_bytes(group->pairing, group->range != NULL, group->scatter != NULL,
                         group->result->stored);
    *word++ = stride_classes(group, &group->store);
    *word++ = (uint32_t)resolved(group->root)->index;
    for (size_t i = 0; i < group->terms.count; i++)
        if (group->terms.items[i]->kind != TERM_ALIAS) word = add_term(word, group->terms.items[i]);
    return (struct expression_form){words, word - words};
}

// The table

static size_t bucket_of(const struct expression_form *form) {
    uint32_t hash = 0;
    for (size_t i = 0; i < form->count; i++) hash = hash * 31 + form->words[i];
    return (hash * 0x9E3779B1U >> 16) % BUCKETS;
}

const struct written_expression *expression_cache_find(struct expression_cache *cache,
                                                       const struct expression_form *form) {
    for (const struct entry *entry = cache->buckets[bucket_of(form)]; entry; entry = entry->next)
        if (entry->form.count == form->count &&
            !memcmp(entry->form.words, form->words, form->count * sizeof *form->words))
            return &entry->expression;
    return NULL;
}

static struct entry *entry_new(struct arena *arena, const struct expression_form *form,
                               const struct written_expression *expression) {
    struct entry *entry = ARENA_NEW(arena, struct entry, 1);
    *entry = (struct entry){NULL, *form, *expression};
    entry->form.words = arena_duplicate(arena, form->words, form->count * sizeof *form->words);
    entry->expression.text = arena_duplicate(arena, expression->text, expression->length);
    expression_arguments *arguments = &entry->expression.arguments;
    arguments->items =
        arena_duplicate(arena, arguments->items, arguments->count * sizeof *arguments->items);
    for (size_t i = 0; i < arguments->count; i++) {
        const char **name = &arguments->items[i].name;
        if (*name) *name = arena_duplicate(arena, *name, strlen(*name) + 1);
    }
    return entry;
}

void expression_cache_add(struct expression_cache *cache, const struct expression_form *form,
                          const struct written_expression *expression) {
    pthread_mutex_lock(&cache->lock);
    if (arena_bytes(&cache->arena) < MOST_BYTES) {
        struct entry *entry = entry_new(&cache->arena, form, expression);
        entry->next = cache->buckets[bucket_of(form)];
        cache->buckets[bucket_of(form)] = entry;
    }
    pthread_mutex_unlock(&cache->lock);
}
