#include "client/onnxruntime/settings.h"

#include <stdio.h>

// ONNX Runtime puts this before the name of each of a provider's options.
#define PREFIX "ep.cldexecutionprovider."

enum setting { PRIORITY, PRECISION, DEVICE, SOCKET, SETTING_COUNT };

static const char *const names[SETTING_COUNT] = {"priority", "precision", "device", "socket"};

// The words of a choice are in the order of cld.h's numbers.
static const struct choice {
    const char *variable, *words[4], *listed;
} choices[] = {
    [PRIORITY] = {"CLD_PRIORITY", {"normal", "low", "high"}, "normal, low, high"},
    [PRECISION] = {"CLD_PRECISION", {"f32", "f16"}, "f32, f16"},
};

static bool read_entry(const char *key, const char *value, const char **settings, char *problem) {
    if (!strcmp(key, "ep.context_enable") && !strcmp(value, "1")) {
        snprintf(problem, PROBLEM_SIZE,
                 PROVIDER_NAME " saves no context model, since the daemon keeps what it compiles: "
                               "leave out ep.context_enable");
        return false;
    }
    if (strncasecmp(key, PREFIX, strlen(PREFIX)) != 0) return true;
    const char *name = key + strlen(PREFIX);
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (strcmp(name, names[setting]) != 0) continue;
        settings[setting] = *value ? value : NULL;
        return true;
    }
    snprintf(problem, PROBLEM_SIZE,
             PROVIDER_NAME " has no option \"%s\", only priority, precision, device, socket", name);
    return false;
}

static bool read_choice(const char *const *settings, enum setting setting, int32_t *number,
                        char *problem) {
    const struct choice *choice = &choices[setting];
    const char *word = settings[setting] ? settings[setting] : secure_getenv(choice->variable);
    if (!word || !*word) return true;
    for (*number = 0; choice->words[*number]; ++*number)
        if (!strcmp(word, choice->words[*number])) return true;
    snprintf(problem, PROBLEM_SIZE, "%s is one of %s, not \"%s\"",
             settings[setting] ? names[setting] : choice->variable, choice->listed, word);
    return false;
}

bool daemon_connect(struct daemon *daemon, size_t count, const char *const *keys,
                    const char *const *values, char problem[PROBLEM_SIZE]) {
    *daemon = (struct daemon){.load_options.size = sizeof(cld_load_options),
                              .job_options.size = sizeof(cld_job_options)};
    const char *settings[SETTING_COUNT] = {0};
    for (size_t i = 0; i < count; i++)
        if (!read_entry(keys[i], values[i], settings, problem)) return false;
    if (!read_choice(settings, PRIORITY, &daemon->job_options.priority, problem) ||
        !read_choice(settings, PRECISION, &daemon->load_options.precision, problem))
        return false;

    daemon->client =
        cld_connect(CLD_CONNECT_OPTIONS(.socket = settings[SOCKET], .device = settings[DEVICE],
                                        .require_device = settings[DEVICE] != NULL));
    if (cld_client_status(daemon->client) == CLD_OK) return true;
    snprintf(problem, PROBLEM_SIZE, "%s", cld_client_error(daemon->client));
    cld_client_free(daemon->client);
    daemon->client = NULL;
    return false;
}

cld_status await_job(cld_job *job) {
    cld_status status;
    do status = cld_wait(job, CLD_FOREVER);
    while (status == CLD_INTERRUPTED);
    return status;
}

int cld_provider_check(char *message, size_t size) {
    struct daemon daemon;
    char problem[PROBLEM_SIZE] = "";
    bool connected = daemon_connect(&daemon, 0, NULL, NULL, problem);
    if (connected) cld_client_free(daemon.client);
    snprintf(message, size, "%s", problem);
    return !connected;
}
