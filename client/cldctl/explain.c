// cldctl explain: what the daemon makes of a model, for given shapes.
#include "client/cldctl/commands.h"
#include "client/cldctl/model.h"
#include "client/cldctl/print.h"

bool command_explain(cld_client *client, const struct options *options) {
    uint32_t sections = options->sections
                            ? options->sections
                            : CLD_EXPLAIN_GRAPH | CLD_EXPLAIN_PLAN | CLD_EXPLAIN_BATCHING;
    struct model model;
    bool explained = model_init(&model, client, options);
    if (explained) {
        cld_job *job = cld_explain_after(model.program, model.inputs, options->after_pass, sections,
                                         &options->job);
        explained = model_await(job);
        print_lines("%s", cld_job_text(job));
        cld_job_free(job);
    }
    model_deinit(&model);
    return explained;
}
