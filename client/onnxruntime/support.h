// Asks the daemon which nodes it can run. The provider itself knows no operator.
//
// Some values, such as sequences, can exist inside a program but cannot enter or leave it. The
// nodes that such values join are a cluster, which is asked about, and taken or left, as a whole.
// Most clusters are one node.
#pragma once

#include "client/onnxruntime/graph.h"
#include "client/onnxruntime/settings.h"

// Sets the `refusal` of each node that cannot run. Returns whether the daemon refused one, in which
// case no graph around this one can run whole either.
bool refuse_unsupported(struct scratch *scratch, const struct daemon *daemon, struct graph *graph);
// Asks about nodes together, as they will be loaded. If the daemon refuses them, this refuses the
// first cluster that is at fault, and returns true.
bool refuse_culprit(struct scratch *scratch, const struct daemon *daemon, struct graph *graph,
                    struct nodes piece);
// Refuses the node and the rest of its cluster.
void refuse_cluster(struct graph *graph, struct node *node, const char *reason);
// Why a value with an obstacle keeps a node on the CPU.
const char *describe_obstacle(struct scratch *scratch, const struct value *value);
