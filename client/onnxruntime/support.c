#include "client/onnxruntime/support.h"

#include <sys/param.h>

#include "client/onnxruntime/emit.h"

enum { QUESTIONS_PER_JOB = 256 };

// Clusters

static struct node *cluster_of(struct node *node) {
    while (node->cluster) {
        if (node->cluster->cluster) node->cluster = node->cluster->cluster;
        node = node->cluster;
    }
    return node;
}

static void join_clusters(const struct graph *graph) {
    EACH (node, graph->nodes)
        EACH (need, node->needs) {
            if (!need->obstacle || !need->producer) continue;
            struct node *earlier = cluster_of(need->producer), *own = cluster_of(node);
            if (earlier != own) own->cluster = earlier;
        }
}

// Uses each node's `piece` for the number of its cluster.
static struct nodes *list_clusters(struct scratch *scratch, const struct graph *graph,
                                   size_t *count) {
    struct nodes *clusters = SCRATCH_NEW(scratch, struct nodes, graph->nodes.count);
    struct node **room = SCRATCH_NEW(scratch, struct node *, graph->nodes.count);
    *count = 0;
    EACH (node, graph->nodes)
        if (!node->cluster) node->piece = (*count)++;
    EACH (node, graph->nodes) clusters[cluster_of(node)->piece].count++;
    for (size_t i = 0; i < *count; i++) {
        size_t size = clusters[i].count;
        clusters[i] = (struct nodes){room};
        room += size;
    }
    EACH (node, graph->nodes) {
        struct nodes *cluster = &clusters[cluster_of(node)->piece];
        cluster->items[cluster->count++] = node;
    }
    return clusters;
}

void refuse_cluster(struct graph *graph, struct node *node, const char *reason) {
    EACH (other, graph->nodes)
        if (cluster_of(other) == cluster_of(node)) other->refusal = reason;
}

const char *describe_obstacle(struct scratch *scratch, const struct value *value) {
    return scratch_format(scratch, "\"%s\" is %s, which cannot enter or leave cld", value->name,
                          value->obstacle);
}

// Questions

// A question has inputs in the place of weights, so that they are not copied.
static void declare_if_foreign(struct emitter *emitter, struct value *value) {
    if (is_emitted(emitter, value)) return;
    if (is_weight(value)) emit_stand_in(emitter, value);
    else if (!value->is_constant && value->graph == emitter->graph)
        emit_input(emitter, value, true);
}

static void declare_needs(struct emitter *emitter, const struct node *node) {
    EACH (need, node->needs) declare_if_foreign(emitter, need);
    for (size_t i = 0; i < node->subgraph_count; i++) {
        EACH (inner, node->subgraphs[i].nodes) declare_needs(emitter, inner);
        EACH (output, node->subgraphs[i].outputs) declare_if_foreign(emitter, output);
    }
}

// A graph of the nodes, whose inputs have the types and shapes that ONNX Runtime has inferred.
static void write_question(struct emitter emitter, struct nodes nodes) {
    EACH (node, nodes) {
        declare_needs(&emitter, node);
        emit_node(&emitter, node);
    }
    bool has_output = false;
    EACH (node, nodes)
        EACH (output, node->outputs) {
            if (!output || output->obstacle || output->used_in == emitter.serial) continue;
            emit_output(&emitter, output);
            has_output = true;
        }
    // The daemon checks nodes that no output needs, but wants some output.
    if (!has_output) cld_output(emitter.target, "nothing", cld_f32(emitter.target, 0));
}

static void free_job(void *job) { cld_job_free(job); }

// The daemon advises cld-exec for what it lacks, and whoever runs this provider has done that.
static const char *without_remedy(struct scratch *scratch, const char *message) {
    const char *remedy = strstr(message, "; cld-exec ");
    return remedy ? scratch_format(scratch, "%.*s", (int)(remedy - message), message) : message;
}

// Sets each of `refusals` to the daemon's reason, or to NULL if it can run those nodes.
static void ask(struct scratch *scratch, const struct daemon *daemon, struct graph *graph,
                size_t count, const struct nodes *questions, const char **refusals) {
    cld_graph **targets = SCRATCH_NEW(scratch, cld_graph *, count);
    for (size_t i = 0; i < count; i++) {
        targets[i] = scratch_own(scratch, cld_graph_new(daemon->client), free_target);
        write_question(emitter_new(scratch, graph, targets[i]), questions[i]);
    }
    cld_job *job = scratch_own(
        scratch, cld_check(daemon->client, count, targets, &daemon->job_options), free_job);
    if (await_job(job) != CLD_OK)
        scratch_fail(scratch, runtime_error(ORT_FAIL, "%s", cld_job_error(job)));
    for (size_t i = 0; i < count; i++) {
        const cld_verdict *verdict = cld_job_verdict(job, i);
        refusals[i] = verdict->status == CLD_OK ? NULL : without_remedy(scratch, verdict->message);
    }
}

// Refusals

// A value that would have to enter or leave the cluster and cannot, or NULL.
static const struct value *find_obstacle(struct nodes cluster) {
    EACH (node, cluster) {
        EACH (need, node->needs)
            if (need->obstacle && !need->producer && !(need->is_constant && need->type))
                return need;
        EACH (output, node->outputs)
            if (output && output->obstacle && output->is_output) return output;
    }
    return NULL;
}

static bool has_taken_subgraph(const struct node *node) {
    for (size_t i = 0; i < node->subgraph_count; i++)
        EACH (inner, node->subgraphs[i].nodes)
            if (!strcmp(inner->provider, PROVIDER_NAME) || has_taken_subgraph(inner)) return true;
    return false;
}

bool refuse_unsupported(struct scratch *scratch, const struct daemon *daemon, struct graph *graph) {
    size_t cluster_count, count = 0;
    join_clusters(graph);
    struct nodes *clusters = list_clusters(scratch, graph, &cluster_count);
    for (size_t i = 0; i < cluster_count; i++) {
        const struct value *value = find_obstacle(clusters[i]);
        const char *reason = value ? describe_obstacle(scratch, value) : NULL;
        EACH (node, clusters[i]) node->refusal = reason;
        if (!reason) clusters[count++] = clusters[i];
    }

    const char **refusals = SCRATCH_NEW(scratch, const char *, count);
    for (size_t i = 0; i < count; i += QUESTIONS_PER_JOB)
        ask(scratch, daemon, graph, MIN(count - i, QUESTIONS_PER_JOB), clusters + i, refusals + i);
    bool refused = false;
    for (size_t i = 0; i < count; i++) {
        EACH (node, clusters[i]) node->refusal = refusals[i];
        refused |= refusals[i] != NULL;
    }
    EACH (node, graph->nodes)
        if (has_taken_subgraph(node)) node->refusal = "cld runs only parts of its subgraphs";
    return refused;
}

// A node can pass alone and fail among others, where the daemon knows more of its inputs.
bool refuse_culprit(struct scratch *scratch, const struct daemon *daemon, struct graph *graph,
                    struct nodes piece) {
    const char *reason;
    ask(scratch, daemon, graph, 1, &piece, &reason);
    if (!reason) return false;
    size_t passing = 0, failing = piece.count; // Lengths of beginnings of the piece.
    while (passing + 1 < failing) {
        const char *refusal;
        struct nodes beginning = {piece.items, (passing + failing) / 2};
        ask(scratch, daemon, graph, 1, &beginning, &refusal);
        *(refusal ? &failing : &passing) = beginning.count;
        if (refusal) reason = refusal;
    }
    refuse_cluster(graph, piece.items[passing], reason);
    return true;
}
