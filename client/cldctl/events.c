// cldctl events: follows the daemon's feed.
#include <errno.h>
#include <nanomsg/nn.h>
#include <nanomsg/pubsub.h>
#include <unistd.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"
#include "client/cldctl/report.h"

enum { CONNECT_MS = 10000, STEP_MS = 5 };

// nanomsg connects in the background, and tells nobody why it cannot.
static bool subscribe(int socket, const char *address) {
    if (nn_setsockopt(socket, NN_SUB, NN_SUB_SUBSCRIBE, "", 0) < 0 ||
        nn_connect(socket, address) < 0)
        return complain("cannot subscribe to %s: %s", address, nn_strerror(errno));
    for (int waited = 0; waited < CONNECT_MS; waited += STEP_MS) {
        if (nn_get_statistic(socket, NN_STAT_CURRENT_CONNECTIONS)) return true;
        usleep(1000 * STEP_MS);
    }
    return complain("the feed at %s does not answer", address);
}

static void note_gap(const char *message, int length, double *latest) {
    cJSON *event = cJSON_ParseWithLength(message, (size_t)length);
    double number = cJSON_GetNumberValue(cJSON_GetObjectItem(event, "number"));
    if (*latest && number > *latest + 1) complain("%.0f events were missed", number - *latest - 1);
    if (number <= *latest) complain("the daemon has restarted");
    *latest = number;
    cJSON_Delete(event);
}

static bool follow(int socket, size_t count) {
    double latest = 0;
    for (size_t shown = 0; (!count || shown < count) && fflush(stdout) == 0; shown++) {
        char *message;
        int length = (int)TEMP_FAILURE_RETRY(nn_recv(socket, &message, NN_MSG, 0));
        if (length < 0) return complain("cannot read the feed: %s", nn_strerror(errno));
        note_gap(message, length, &latest);
        print_text("%.*s", length, message);
        putchar('\n');
        nn_freemsg(message);
    }
    return true;
}

bool command_events(cld_client *client, const struct options *options) {
    cld_report *report = report_fetch(client);
    if (!report) return false;
    const cld_daemon_info *daemon = cld_report_daemon(report);
    int socket = nn_socket(AF_SP, NN_SUB);
    bool subscribed = !daemon->administrator
                          ? complain("only root and the daemon's user may follow its events")
                      : !*daemon->feed ? complain("the daemon has no event feed: its log says why")
                                       : subscribe(socket, daemon->feed);
    if (subscribed) complain("following %s", daemon->feed);
    cld_report_free(report);
    bool followed = subscribed && follow(socket, options->count);
    nn_close(socket);
    return followed;
}
