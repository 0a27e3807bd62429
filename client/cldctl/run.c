// cldctl run. Outputs are written beside their files and renamed once all are whole, so a failure
// costs no file that was there before.
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/model.h"
#include "client/cldctl/print.h"

struct output {
    const char *name, *path;
    char *target;    // The path, with links followed.
    char *temporary; // NULL for a pipe or a device, which is written directly.
};

static mode_t default_mode(void) {
    mode_t mask = umask(0);
    umask(mask);
    return DEFFILEMODE & ~mask;
}

static FILE *open_temporary(struct output *output, mode_t mode) {
    output->target = realpath(output->path, NULL);
    if (!output->target) output->target = or_die(strdup(output->path));
    char *folder = or_die(strdup(output->target)), *temporary;
    if (asprintf(&temporary, "%s/.cldctl-XXXXXX", dirname(folder)) < 0) temporary = or_die(NULL);
    free(folder);
    int fd = mkstemp(temporary);
    if (fd < 0) {
        free(temporary);
        return NULL;
    }
    output->temporary = temporary;
    fchmod(fd, mode);
    return or_die(fdopen(fd, "wb"));
}

// NULL with errno set.
static FILE *open_output(struct output *output) {
    struct stat existing;
    if (stat(output->path, &existing) < 0)
        return errno == ENOENT ? open_temporary(output, default_mode()) : NULL;
    if (!S_ISREG(existing.st_mode)) return fopen(output->path, "wbe");
    return access(output->path, W_OK) == 0 ? open_temporary(output, existing.st_mode & ACCESSPERMS)
                                           : NULL;
}

static bool write_output(struct output *output, const cld_result *result) {
    if (!result) return complain("the daemon did not send output \"%s\"", output->name);
    FILE *file = open_output(output);
    bool written = file && npy_write(file, result->type, result->shape, result->data) &&
                   (!output->temporary || fsync(fileno(file)) == 0);
    if (!written) complain("cannot write %s: %m", output->path);
    if (file) fclose(file);
    return written;
}

static bool save_outputs(cld_job *job, struct output *outputs, size_t count) {
    bool saved = true;
    for (size_t i = 0; saved && i < count; i++)
        saved = write_output(&outputs[i], cld_job_output(job, outputs[i].name));
    for (struct output *output = outputs; output < outputs + count; output++) {
        if (saved && output->temporary && rename(output->temporary, output->target) < 0)
            saved = complain("cannot write %s: %m", output->path);
        if (!saved && output->temporary) unlink(output->temporary);
        free(output->temporary);
        free(output->target);
    }
    return saved;
}

static bool name_outputs(const cld_program *program, struct words words, struct output *outputs) {
    for (size_t i = 0; i < words.count; i++) {
        size_t index = 0;
        const char *path = model_split(program, cld_program_output, words.items[i], &index);
        if (!path) return false;
        if (!*path) return complain("--output %s names no file", words.items[i]);
        for (size_t j = 0; j < i; j++)
            if (strcmp(outputs[j].path, path) == 0)
                return complain("two outputs would both be saved as %s", path);
        outputs[i] = (struct output){cld_program_output(program, index)->name, path};
    }
    return true;
}

static bool run_once(const struct model *model, const struct options *options,
                     struct output *outputs) {
    cld_job *job = cld_submit_with(model->program, model->inputs, CLD_NOTHING, &options->job);
    bool succeeded = model_await(job) && save_outputs(job, outputs, options->outputs.count);
    for (size_t i = 0; !options->outputs.count && cld_job_output_at(job, i); i++)
        print_summary(cld_job_output_at(job, i));
    cld_job_free(job);
    return succeeded;
}

bool command_run(cld_client *client, const struct options *options) {
    struct model model;
    struct output *outputs = allocate(options->outputs.count, sizeof *outputs);
    bool succeeded = model_init(&model, client, options) &&
                     name_outputs(model.program, options->outputs, outputs) &&
                     run_once(&model, options, outputs);
    free(outputs);
    model_deinit(&model);
    return succeeded;
}
