// Sees whether the rows of a program's inputs stay apart, so that jobs can run as one batch.
//
// It compares two lowerings of the program that differ only in their number of rows. Each node is
// then either the same in both, or has one axis that grows with the rows. It follows that axis from
// the inputs to the results, and gives up where it cannot show that row i of a node comes from row
// i of its operands alone, in one way for every i and every number of rows.
#pragma once

#include "daemon/graph/graph.h"

// The two numbers of rows: primes, and too many to be folded on the host.
enum { FEWER_ROWS = 67, MORE_ROWS = 71 };

// Takes the results of both. That their first axes are the rows is for the caller to check. If it
// gives false, `reason` names the operator at fault.
bool rows_stay_apart(const node_list *with_fewer, const node_list *with_more, struct error *reason);
