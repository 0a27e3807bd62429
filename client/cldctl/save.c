#include "client/cldctl/save.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cldctl/npy.h"
#include "client/cldctl/print.h"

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

// On failure, returns NULL with errno set.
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

bool save_outputs(cld_job *job, struct output *outputs, size_t count) {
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
