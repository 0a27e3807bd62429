#include "client/train/model.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool fail(struct failure *failure, cld_status status, const char *format, ...) {
    if (failure->status) return false;
    failure->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    return false;
}

bool await(cld_job *job, const char *name, struct failure *failure) {
    cld_status status;
    while ((status = cld_wait(job, CLD_FOREVER)) == CLD_INTERRUPTED) continue;
    return status == CLD_OK ||
           fail(failure, status, "variable \"%s\": %s", name, cld_job_error(job));
}

cld_tensor *model_tensor(cld_model *model, const char *name, cld_type type, cld_shape shape,
                         const void *elements, struct failure *failure) {
    cld_tensor *tensor =
        cld_tensor_new(model->client, type, shape, CLD_TENSOR_OPTIONS(.device = model->device));
    bool ready = cld_tensor_status(tensor) == CLD_OK ||
                 fail(failure, cld_tensor_status(tensor), "variable \"%s\": %s", name,
                      cld_tensor_error(tensor));
    if (ready && elements) {
        cld_job *job = cld_write(tensor, cld_host(type, shape, elements), NULL);
        ready = await(job, name, failure);
        cld_job_free(job);
    }
    if (ready) return tensor;
    cld_tensor_free(tensor);
    return NULL;
}

cld_variable_info *model_add(cld_model *model, const char *name, cld_type type, cld_shape shape,
                             const void *elements, bool trainable, struct failure *failure) {
    cld_variable_info **variables =
        reallocarray(model->variables, model->variable_count + 1, sizeof *variables);
    if (variables) model->variables = variables;
    size_t name_size = strlen(name) + 1;
    cld_variable_info *variable = variables ? malloc(sizeof *variable + name_size) : NULL;
    if (!variable) {
        fail(failure, CLD_NO_MEMORY, "out of memory");
        return NULL;
    }
    *variable =
        (cld_variable_info){sizeof *variable, trainable, memcpy(variable + 1, name, name_size),
                            model_tensor(model, name, type, shape, elements, failure)};
    if (variable->tensor) return variables[model->variable_count++] = variable;
    free(variable);
    return NULL;
}

cld_variable_info *model_find(const cld_model *model, const char *name) {
    for (size_t i = 0; model && name && i < model->variable_count; i++)
        if (strcmp(model->variables[i]->name, name) == 0) return model->variables[i];
    return NULL;
}

cld_model *cld_model_new(cld_client *client, const cld_model_options *options) {
    cld_model_options known;
    bool understood = options_read(&known, sizeof known, options) && !known.reserved;
    cld_model *model = client ? malloc(sizeof *model) : NULL;
    if (!model) return NULL;
    *model = (cld_model){.references = 1,
                         .client = client,
                         .anchor = cld_graph_new(client),
                         .device = known.device ? strdup(known.device) : NULL,
                         .seed = known.seed,
                         .metadata = cJSON_CreateObject()};
    if (!model->anchor || !model->metadata || (known.device && !model->device)) {
        cld_model_free(model);
        return NULL;
    }
    if (!understood) fail(&model->creation, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_model_options));
    else if (cld_graph_status(model->anchor))
        fail(&model->creation, cld_graph_status(model->anchor), "%s",
             cld_graph_error(model->anchor));
    else if (model_add(model, SEED_NAME, CLD_I64, CLD_SCALAR, &known.seed, false, &model->creation))
        model_add(model, STEPS_NAME, CLD_I64, CLD_SCALAR, NULL, false, &model->creation);
    model_begin(model);
    return model;
}

void cld_model_free(cld_model *model) {
    if (!model || --model->references) return;
    for (size_t i = 0; i < model->variable_count; i++) {
        cld_tensor_free(model->variables[i]->tensor);
        free(model->variables[i]);
    }
    free(model->variables);
    free(model->device);
    cJSON_Delete(model->metadata);
    cld_graph_free(model->anchor);
    free(model);
}

bool model_begin(cld_model *model) {
    if (model) model->latest = model->creation;
    return model && !model->creation.status;
}

cld_status cld_model_status(const cld_model *model) {
    return model ? model->latest.status : CLD_NO_MEMORY;
}

const char *cld_model_error(const cld_model *model) {
    return model ? model->latest.message : "out of memory";
}

const cld_variable_info *cld_model_variable(const cld_model *model, size_t index) {
    return model && index < model->variable_count ? model->variables[index] : NULL;
}

const cld_variable_info *cld_model_find(const cld_model *model, const char *name) {
    return model_find(model, name);
}

int64_t cld_model_steps(cld_model *model) {
    if (!model_begin(model)) return -1;
    cld_job *job = cld_read(model_find(model, STEPS_NAME)->tensor, NULL, NULL);
    int64_t steps = -1;
    if (await(job, STEPS_NAME, &model->latest))
        steps = *(const int64_t *)cld_job_output(job, NULL)->data;
    cld_job_free(job);
    return steps;
}

cld_status cld_model_set_metadata(cld_model *model, const char *key, const char *value) {
    if (!model_begin(model)) return cld_model_status(model);
    cJSON *earlier = cJSON_GetObjectItemCaseSensitive(model->metadata, key ? key : "");
    if (cJSON_AddStringToObject(model->metadata, key ? key : "", value ? value : ""))
        cJSON_Delete(cJSON_DetachItemViaPointer(model->metadata, earlier));
    else fail(&model->latest, CLD_NO_MEMORY, "out of memory");
    return cld_model_status(model);
}

const char *cld_model_metadata(const cld_model *model, const char *key) {
    if (!model) return NULL;
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(model->metadata, key ? key : ""));
}
