// ONNX Runtime shows the provider each graph of a model, the innermost first. The provider reads it
// (graph.h), asks the daemon about its nodes (support.h), and claims them in pieces (partition.h).
// ONNX Runtime fuses each piece into one node, which the provider loads as a program (piece.h).
#include "client/onnxruntime/provider.h"

#include <argz.h>
#include <stdio.h>

#include "client/onnxruntime/partition.h"
#include "client/onnxruntime/piece.h"
#include "client/onnxruntime/replacements.h"

struct provider {
    OrtEp calls; // First, so that ONNX Runtime's pointer is the provider's.
    struct session session;
    OrtSessionOptions *options; // A copy of the session's.
    OrtStatus *failure;         // Why some graph could not be divided, or NULL.
    bool has_pieces;
};

// Claiming nodes

struct offer {
    struct provider *provider;
    const OrtGraph *graph;
    OrtEpGraphSupportInfo *claims;
};

static OrtStatus *claim(const struct offer *offer, const OrtNode *const *nodes, size_t count) {
    // The daemon has the constants, so ONNX Runtime can free its own.
    OrtNodeFusionOptions options = {API_VERSION, .drop_constant_initializers = true};
    return ort_plugins->EpGraphSupportInfo_AddNodesToFuse(offer->claims, nodes, count, &options);
}

static void claim_pieces(struct scratch *scratch, const struct offer *offer, struct pieces pieces) {
    for (const struct nodes *piece = pieces.items; piece < pieces.items + pieces.count; piece++) {
        const OrtNode **sources = SCRATCH_NEW(scratch, const OrtNode *, piece->count);
        for (size_t i = 0; i < piece->count; i++) sources[i] = piece->items[i]->source;
        must(scratch, claim(offer, sources, piece->count));
    }
}

static bool uses_weights(const struct graph *graph) {
    EACH (node, graph->nodes) {
        EACH (need, node->needs)
            if (is_weight(need)) return true;
        for (size_t i = 0; i < node->subgraph_count; i++)
            if (uses_weights(&node->subgraphs[i])) return true;
    }
    return false;
}

// Whether the parent of a subgraph with weights might stay on the CPU for want of a captured value.
// That shows only in the parent's graph, when it is too late to take the subgraph in pieces.
static bool is_at_risk(const struct graph *subgraph) {
    if (runtime_passes_captures() || !uses_weights(subgraph)) return false;
    EACH (node, subgraph->nodes)
        EACH (need, node->needs)
            if (need->is_captured && !need->is_constant) return true;
    return false;
}

// An If or a Loop is taken whole by leaving its subgraphs alone, and claiming it in its own graph.
static bool may_run_whole(struct scratch *scratch, const struct daemon *daemon,
                          const OrtNode *parent) {
    size_t count;
    struct graph *subgraphs = graph_read_subgraphs(scratch, parent, &count);
    for (size_t i = 0; i < count; i++)
        if (is_at_risk(&subgraphs[i]) || refuse_unsupported(scratch, daemon, &subgraphs[i]))
            return false;
    return true;
}

static void note_inputs(struct scratch *scratch, struct session *session,
                        const struct graph *graph) {
    EACH (input, graph->inputs)
        if (argz_add(&session->input_names, &session->input_names_size, input->name))
            must_have(scratch, NULL);
}

static void divide_graph(struct scratch *scratch, void *context) {
    const struct offer *offer = context;
    struct provider *provider = offer->provider;
    struct session *session = &provider->session;
    const OrtNode *parent;
    must(scratch, ort->Graph_GetParentNode(offer->graph, &parent));
    bool fuses_once = !runtime_fuses_in_subgraphs();
    if (parent && (fuses_once || may_run_whole(scratch, &session->daemon, parent))) return;
    struct graph *graph = graph_read(scratch, offer->graph);
    if (fuses_once && graph_is_nested(scratch, offer->graph, graph)) return;

    refuse_unsupported(scratch, &session->daemon, graph);
    refuse_if_replaced(scratch, provider->options, graph);
    EACH (node, graph->nodes)
        if (fuses_once && provider->has_pieces && !node->refusal)
            node->refusal = "before 1.24.4, ONNX Runtime lets a provider take nodes only once";
    claim_pieces(scratch, offer, partition(scratch, &session->daemon, graph));
    notice_add_graph(scratch, &session->notice, graph);
    if (parent) return;
    notice_finish(scratch, &session->notice, offer->graph, graph);
    note_inputs(scratch, session, graph);
}

static void claim_first_node(struct scratch *scratch, void *context) {
    const struct offer *offer = context;
    const struct graph *graph = graph_read(scratch, offer->graph);
    if (graph->nodes.count) must(scratch, claim(offer, &graph->nodes.items[0]->source, 1));
}

// ONNX Runtime would answer an error here by running the model on the CPU. So the provider keeps
// the error and claims a node, in order to fail the session when it is asked to compile that node.
static OrtStatus *get_capability(OrtEp *calls, const OrtGraph *graph,
                                 OrtEpGraphSupportInfo *claims) {
    struct provider *provider = (struct provider *)calls;
    struct offer offer = {provider, graph, claims};
    if (!provider->failure) provider->failure = scratch_attempt(divide_graph, &offer);
    return provider->failure ? scratch_attempt(claim_first_node, &offer) : NULL;
}

static OrtStatus *copy_failure(const struct provider *provider) {
    return provider->failure ? ort->CreateStatus(ORT_FAIL, ort->GetErrorMessage(provider->failure))
                             : NULL;
}

// Pieces

static void release_pieces(OrtEp *calls, OrtNodeComputeInfo **pieces, size_t count) {
    (void)calls;
    for (size_t i = 0; i < count; i++) {
        piece_free((struct piece *)pieces[i]);
        pieces[i] = NULL;
    }
}

static OrtStatus *compile(OrtEp *calls, const OrtGraph **graphs, const OrtNode **fused,
                          size_t count, OrtNodeComputeInfo **pieces, OrtNode **context_nodes) {
    (void)context_nodes;
    struct provider *provider = (struct provider *)calls;
    OrtStatus *status = copy_failure(provider);
    size_t made = 0;
    for (; made < count && !status; made++) {
        struct piece *piece;
        status = piece_new(&provider->session, graphs[made], fused[made], &piece);
        pieces[made] = (OrtNodeComputeInfo *)piece;
    }
    if (status) release_pieces(calls, pieces, made);
    provider->has_pieces = true;
    return status;
}

// For a session without a piece, this is the first call after all nodes are placed.
static OrtStatus *start_run(OrtEp *calls, const OrtRunOptions *options) {
    (void)options;
    struct provider *provider = (struct provider *)calls;
    notice_print(&provider->session.notice);
    return copy_failure(provider);
}

// The provider

static const char *get_name(const OrtEp *calls) {
    (void)calls;
    return PROVIDER_NAME;
}

static OrtStatus *connect_to_daemon(const OrtSessionOptions *options, struct daemon *daemon) {
    OrtKeyValuePairs *entries;
    OrtStatus *status = ort->GetSessionOptionsConfigEntries(options, &entries);
    if (status) return status;
    const char *const *keys, *const *values;
    size_t count;
    ort->GetKeyValuePairs(entries, &keys, &values, &count);
    char problem[PROBLEM_SIZE];
    bool connected = daemon_connect(daemon, count, keys, values, problem);
    ort->ReleaseKeyValuePairs(entries);
    if (!connected) return runtime_error(ORT_FAIL, "%s", problem);
    const char *warning = cld_client_warning(daemon->client);
    if (*warning) fprintf(stderr, "cld: %s\n", warning);
    return NULL;
}

OrtStatus *provider_new(const OrtSessionOptions *options, OrtEp **result) {
    struct provider *provider = malloc(sizeof *provider);
    if (!provider) return runtime_error(ORT_FAIL, "out of memory");
    *provider = (struct provider){{.ort_version_supported = API_VERSION,
                                   .GetName = get_name,
                                   .GetCapability = get_capability,
                                   .Compile = compile,
                                   .ReleaseNodeComputeInfos = release_pieces,
                                   .OnRunStart = start_run}};
    OrtStatus *status = connect_to_daemon(options, &provider->session.daemon);
    if (!status) status = ort->CloneSessionOptions(options, &provider->options);
    if (status) provider_free(&provider->calls);
    else *result = &provider->calls;
    return status;
}

void provider_free(OrtEp *calls) {
    struct provider *provider = (struct provider *)calls;
    if (!provider) return;
    ort->ReleaseStatus(provider->failure);
    ort->ReleaseSessionOptions(provider->options);
    notice_deinit(&provider->session.notice);
    cld_client_free(provider->session.daemon.client);
    free(provider->session.input_names);
    free(provider);
}
