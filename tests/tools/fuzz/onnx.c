// An input is an ONNX file, which is read into a graph. It lies in a folder with some external
// data.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cld_onnx.h"
#include "client/lib/client.h"
#include "tests/tools/fuzz/target.h"

static char folder[] = "/tmp/cld-fuzz-XXXXXX";
static char model[sizeof folder + 16], data[sizeof model];
static cld_client *client;

static void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file)) abort();
}

static void clean_up(void) {
    cld_client_free(client);
    unlink(model);
    unlink(data);
    rmdir(folder);
}

static void set_up(void) {
    if (!mkdtemp(folder)) abort();
    snprintf(model, sizeof model, "%s/model.onnx", folder);
    snprintf(data, sizeof data, "%s/data", folder);
    write_file(data, (char[4096]){1}, 4096);
    client = cld_connect(CLD_CONNECT_OPTIONS(.socket = model));
    client->connection.attempt_failed = false; // Building a graph needs no daemon.
    atexit(clean_up);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!client) set_up();
    write_file(model, bytes, size);
    cld_graph *graph = cld_graph_new(client);
    cld_onnx_add(graph, model, 0, NULL, 0, NULL);
    assert(cld_graph_status(graph) != CLD_DISCONNECTED);
    assert(cld_graph_status(graph) == CLD_OK || *cld_graph_error(graph));
    cld_graph_free(graph);
    return 0;
}
