// Writing a checkpoint: to a new file beside the old one, which it replaces only when it is whole.
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/train/safetensors.h"

enum { ALIGNMENT = 8 };

static const char *const dtypes[] = {
    [CLD_BOOL] = "BOOL", [CLD_U8] = "U8",   [CLD_I8] = "I8",   [CLD_U16] = "U16", [CLD_I16] = "I16",
    [CLD_U32] = "U32",   [CLD_I32] = "I32", [CLD_U64] = "U64", [CLD_I64] = "I64", [CLD_F16] = "F16",
    [CLD_BF16] = "BF16", [CLD_F32] = "F32", [CLD_F64] = "F64"};

const char *dtype_of(cld_type type) { return dtypes[type]; }

cld_type type_of_dtype(const char *dtype) {
    for (size_t type = 0; type < LENGTH(dtypes); type++)
        if (dtypes[type] && strcmp(dtypes[type], dtype) == 0) return (cld_type)type;
    return 0;
}

static bool add_entry(cJSON *header, const cld_variable_info *variable, size_t *offset) {
    cld_shape shape = cld_tensor_shape(variable->tensor);
    cJSON *entry = cJSON_AddObjectToObject(header, variable->name);
    bool added =
        cJSON_AddStringToObject(entry, "dtype", dtype_of(cld_tensor_type(variable->tensor)));
    cJSON *dims = cJSON_AddArrayToObject(entry, "shape");
    cJSON *range = cJSON_AddArrayToObject(entry, "data_offsets");
    added = added && dims && range;
    for (int32_t i = 0; added && i < shape.rank; i++)
        added = cJSON_AddItemToArray(dims, cJSON_CreateNumber((double)shape.dims[i]));
    added = added && cJSON_AddItemToArray(range, cJSON_CreateNumber((double)*offset));
    *offset += bytes_of(variable->tensor);
    return added && cJSON_AddItemToArray(range, cJSON_CreateNumber((double)*offset));
}

// With wider elements first, each tensor is aligned for a reader that maps the file.
static cJSON *make_header(const cld_model *model) {
    cJSON *header = cJSON_CreateObject();
    bool whole = header;
    size_t offset = 0;
    for (size_t width = ALIGNMENT; width; width /= 2)
        for (size_t i = 0; whole && i < model->variable_count; i++)
            if (cld_type_size(cld_tensor_type(model->variables[i]->tensor)) == width)
                whole = add_entry(header, model->variables[i], &offset);
    if (whole && cJSON_AddItemReferenceToObject(header, METADATA_KEY, model->metadata))
        return header;
    cJSON_Delete(header);
    return NULL;
}

static bool fail_by_errno(struct failure *failure) {
    bool denied = errno == EACCES || errno == EPERM || errno == EROFS;
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return fail(failure, denied ? CLD_DENIED : full ? CLD_OVER_QUOTA : CLD_INVALID, "%m");
}

static bool put(FILE *file, const void *bytes, size_t size, struct failure *failure) {
    return !size || fwrite(bytes, size, 1, file) == 1 || fail_by_errno(failure);
}

static bool put_variable(FILE *file, const cld_variable_info *variable, struct failure *failure) {
    cld_job *job = cld_read(variable->tensor, NULL, NULL);
    bool written = await(job, variable->name, failure) &&
                   put(file, cld_job_output(job, NULL)->data, bytes_of(variable->tensor), failure);
    cld_job_free(job);
    return written;
}

static bool put_model(FILE *file, const cld_model *model, struct failure *failure) {
    cJSON *header = make_header(model);
    char *text = header ? cJSON_PrintUnformatted(header) : NULL;
    if (!text) {
        cJSON_Delete(header);
        return fail(failure, CLD_NO_MEMORY, "out of memory");
    }
    size_t length = strlen(text), blanks = -length % ALIGNMENT;
    uint64_t size = htole64(length + blanks);
    bool written = put(file, &size, sizeof size, failure) && put(file, text, length, failure) &&
                   put(file, "        ", blanks, failure);
    for (const cJSON *entry = header->child; written && entry->next; entry = entry->next)
        written = put_variable(file, model_find(model, entry->string), failure);
    cJSON_free(text);
    cJSON_Delete(header);
    return written && ((fflush(file) == 0 && fsync(fileno(file)) == 0) || fail_by_errno(failure));
}

// Makes the new name outlast a power cut. Some file systems cannot, which is no reason to fail.
static void sync_folder(char *path) {
    int folder = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    fsync(folder);
    close(folder);
}

static bool save(const cld_model *model, const char *path, struct failure *failure) {
    struct stat earlier;
    bool replaces = stat(path, &earlier) == 0;
    if (replaces && !S_ISREG(earlier.st_mode))
        return fail(failure, CLD_INVALID, "it is not a file");
    char draft[PATH_MAX];
    uint32_t tag;
    if (getrandom(&tag, sizeof tag, 0) < 0) return fail_by_errno(failure);
    if (snprintf(draft, sizeof draft, "%s.%08" PRIx32 ".part", path, tag) >= (int)sizeof draft)
        return fail(failure, CLD_INVALID, "the path is too long");
    FILE *file = fopen(draft, "wxe");
    if (!file) return fail_by_errno(failure);

    bool saved = (!replaces || fchmod(fileno(file), earlier.st_mode & ACCESSPERMS) == 0 ||
                  errno == EPERM || fail_by_errno(failure)) &&
                 put_model(file, model, failure);
    if (fclose(file) != 0 || (saved && rename(draft, path) != 0)) saved = fail_by_errno(failure);
    if (saved) sync_folder(draft);
    else unlink(draft);
    return saved;
}

cld_status cld_model_save(cld_model *model, const char *path) {
    struct failure failure = {0};
    if (!path) path = "";
    if (model_begin(model) && !save(model, path, &failure))
        fail(&model->latest, failure.status, "cannot save %s: %s", path, failure.message);
    return cld_model_status(model);
}
