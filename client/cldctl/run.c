// cldctl run: runs a model once, and saves or summarises its outputs.
#include <stdlib.h>
#include <string.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/model.h"
#include "client/cldctl/print.h"
#include "client/cldctl/save.h"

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
