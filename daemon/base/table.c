#include "daemon/base/table.h"

#include <search.h>
#include <stdlib.h>

#include "daemon/base/log.h"

static int compare(const void *left, const void *right) {
    uint32_t a = ((const struct row *)left)->number, b = ((const struct row *)right)->number;
    return (a > b) - (a < b);
}

void *table_find(const struct table *table, uint32_t number) {
    void **found = tfind(&(struct row){number}, &table->tree, compare);
    return found ? *found : NULL;
}

void table_add(struct table *table, struct row *row, uint32_t number) {
    row->number = number;
    LIST_INSERT_HEAD(&table->rows, row, link);
    if (tsearch(row, &table->tree, compare)) return;
    log_error("out of memory");
    abort();
}

void table_remove(struct table *table, struct row *row) {
    LIST_REMOVE(row, link);
    tdelete(row, &table->tree, compare);
}
