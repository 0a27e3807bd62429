// Things by a number that a client chose. Its memory goes by their count, whatever the numbers.
#pragma once

#include <stdint.h>
#include <sys/queue.h>

// The first member of each thing.
struct row {
    uint32_t number;
    LIST_ENTRY(row) link;
};

// It starts as {0}, and holds nothing once it is empty again.
struct table {
    void *tree;
    LIST_HEAD(, row) rows;
};

// NULL if there is none.
void *table_find(const struct table *table, uint32_t number);
// The number must be free.
void table_add(struct table *table, struct row *row, uint32_t number);
void table_remove(struct table *table, struct row *row);

static inline void *table_first(const struct table *table) { return LIST_FIRST(&table->rows); }

#define TABLE_FOREACH(type, thing, table)                                                          \
    for (type *thing = table_first(table); thing; thing = (type *)LIST_NEXT(&thing->row, link))
