#include "client/onnxruntime/notice.h"

#include <stdio.h>

static bool is_on_cpu(const struct node *node) {
    return *node->provider ? !strcmp(node->provider, "CPUExecutionProvider") : !!node->refusal;
}

static int compare_operators(const void *a, const void *b) {
    const struct node *first = *(struct node *const *)a, *second = *(struct node *const *)b;
    int order = strcmp(first->domain, second->domain);
    return order ? order : strcmp(first->op, second->op);
}

static void add_line(struct scratch *scratch, struct notice *notice, const struct node *node,
                     size_t count) {
    const char *line = scratch_format(scratch, "cld:   %zu x %s%s%s: %s\n", count, node->domain,
                                      *node->domain ? "." : "", node->op,
                                      node->refusal ? node->refusal : "ONNX Runtime took it first");
    size_t length = notice->lines ? strlen(notice->lines) : 0;
    notice->lines = must_have(scratch, realloc(notice->lines, length + strlen(line) + 1));
    memcpy(notice->lines + length, line, strlen(line) + 1);
}

void notice_add_graph(struct scratch *scratch, struct notice *notice, const struct graph *graph) {
    struct nodes left = {SCRATCH_NEW(scratch, struct node *, graph->nodes.count)};
    EACH (node, graph->nodes)
        if (is_on_cpu(node)) left.items[left.count++] = node;
    qsort(left.items, left.count, sizeof(struct node *), compare_operators);
    for (size_t first = 0, end = 0; first < left.count; first = end) {
        while (end < left.count && !compare_operators(&left.items[first], &left.items[end])) end++;
        add_line(scratch, notice, left.items[first], end - first);
    }
}

void notice_finish(struct scratch *scratch, struct notice *notice, const OrtGraph *source,
                   const struct graph *graph) {
    free(atomic_exchange(&notice->text, NULL));
    if (!notice->lines) return;
    const char *lines = scratch_own(scratch, notice->lines, free), *path;
    notice->lines = NULL;
    must(scratch, ort->Graph_GetModelPath(source, &path));
    size_t count = 0;
    EACH (node, graph->nodes) count += is_on_cpu(node);
    const char *text = scratch_format(scratch, "cld: %s: %zu of %zu nodes %s on the CPU:\n%s",
                                      *path ? path : "a model in memory", count, graph->nodes.count,
                                      count == 1 ? "stays" : "stay", lines);
    notice->text = must_have(scratch, strdup(text));
}

void notice_print(struct notice *notice) {
    char *text = notice->text ? atomic_exchange(&notice->text, NULL) : NULL;
    if (text) fputs(text, stderr);
    free(text);
}

void notice_deinit(struct notice *notice) {
    free(notice->lines);
    free(notice->text);
}
