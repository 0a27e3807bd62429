// Reading a checkpoint. All of it is checked, and copied to new tensors, before the model changes.
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/train/safetensors.h"

enum { MAX_HEADER = 100 << 20, MAX_DIMS = 64 };

struct checkpoint {
    FILE *file;
    cJSON *header;
    int64_t data_start, data_size;
    int64_t (*ranges)[2];
    size_t range_count;
    struct failure failure;
};

struct entry {
    const char *dtype;
    int32_t rank;
    int64_t dims[MAX_DIMS], range[2];
};

#define refuse(checkpoint, ...) fail(&(checkpoint)->failure, CLD_INVALID, __VA_ARGS__)

static bool read_at(struct checkpoint *checkpoint, int64_t offset, void *bytes, size_t size) {
    if (fseeko(checkpoint->file, offset, SEEK_SET) == 0 &&
        (!size || fread(bytes, size, 1, checkpoint->file) == 1))
        return true;
    return feof(checkpoint->file) ? refuse(checkpoint, "it is cut off") : refuse(checkpoint, "%m");
}

static bool read_header(struct checkpoint *checkpoint, const char *path) {
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return refuse(checkpoint, "it is not a file");
    checkpoint->file = fopen(path, "re");
    if (!checkpoint->file || fstat(fileno(checkpoint->file), &facts) != 0)
        return fail(&checkpoint->failure, errno == EACCES ? CLD_DENIED : CLD_INVALID, "%m");
    uint64_t size = 0;
    if (!read_at(checkpoint, 0, &size, sizeof size)) return false;
    size = le64toh(size);
    if (size > MAX_HEADER) return refuse(checkpoint, "it is not a safetensors file");
    checkpoint->data_start = (int64_t)(sizeof size + size);
    checkpoint->data_size = facts.st_size - checkpoint->data_start;

    char *text = calloc(size + 1, 1);
    if (!text) return fail(&checkpoint->failure, CLD_NO_MEMORY, "out of memory");
    if (read_at(checkpoint, sizeof size, text, size))
        checkpoint->header = cJSON_ParseWithOpts(text, NULL, true);
    free(text);
    return cJSON_IsObject(checkpoint->header) || refuse(checkpoint, "it is not a safetensors file");
}

// Reads the list `key`, and returns its length. -1 unless it has at most `limit` whole numbers,
// none of them negative.
static int32_t read_sizes(const cJSON *item, const char *key, int64_t *sizes, int32_t limit) {
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(item, key), *number;
    int32_t count = 0;
    if (!cJSON_IsArray(list)) return -1;
    cJSON_ArrayForEach(number, list) {
        double value = cJSON_GetNumberValue(number);
        if (count == limit || !(value >= 0 && value <= 0x1p53) || value != floor(value)) return -1;
        sizes[count++] = (int64_t)value;
    }
    return count;
}

static bool read_entry(struct checkpoint *checkpoint, const cJSON *item, struct entry *entry) {
    *entry = (struct entry){cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(item, "dtype"))};
    entry->rank = read_sizes(item, "shape", entry->dims, MAX_DIMS);
    if (!entry->dtype || entry->rank < 0 ||
        read_sizes(item, "data_offsets", entry->range, 2) != 2 || entry->range[0] > entry->range[1])
        return refuse(checkpoint, "the description of \"%s\" is damaged", item->string);
    return entry->range[1] <= checkpoint->data_size ||
           refuse(checkpoint, "it is cut off: \"%s\" needs %" PRId64 " more bytes", item->string,
                  entry->range[1] - checkpoint->data_size);
}

static bool check_match(struct checkpoint *checkpoint, const struct entry *entry,
                        const cld_variable_info *variable) {
    cld_type type = type_of_dtype(entry->dtype), wanted = cld_tensor_type(variable->tensor);
    cld_shape shape = cld_shape_of(entry->rank, entry->dims);
    if (type != wanted || !shape_equal(shape, cld_tensor_shape(variable->tensor)))
        return refuse(checkpoint, "\"%s\" is %s there, and %s in the model", variable->name,
                      type ? describe(type, shape).text : entry->dtype,
                      describe(wanted, cld_tensor_shape(variable->tensor)).text);
    return (size_t)(entry->range[1] - entry->range[0]) == bytes_of(variable->tensor) ||
           refuse(checkpoint, "the bytes of \"%s\" do not fit its shape", variable->name);
}

static bool check_metadata(struct checkpoint *checkpoint, const cJSON *metadata) {
    bool is_text = cJSON_IsObject(metadata) || cJSON_IsNull(metadata);
    for (const cJSON *item = metadata->child; item; item = item->next)
        is_text &= cJSON_IsString(item);
    return is_text || refuse(checkpoint, "its metadata is damaged");
}

static int compare_ranges(const void *first, const void *second) {
    const int64_t *a = first, *b = second;
    int i = a[0] == b[0];
    return (a[i] > b[i]) - (a[i] < b[i]);
}

// Each byte belongs to exactly one tensor.
static bool check_ranges(struct checkpoint *checkpoint) {
    qsort(checkpoint->ranges, checkpoint->range_count, sizeof *checkpoint->ranges, compare_ranges);
    int64_t end = 0;
    for (size_t i = 0; i < checkpoint->range_count; end = checkpoint->ranges[i++][1])
        if (checkpoint->ranges[i][0] != end)
            return refuse(checkpoint, "its tensors overlap, or leave a gap");
    return end == checkpoint->data_size ||
           refuse(checkpoint, "its size is not what its header says");
}

static bool check(struct checkpoint *checkpoint, const cld_model *model, uint32_t allow) {
    checkpoint->ranges =
        calloc((size_t)cJSON_GetArraySize(checkpoint->header) + 1, sizeof *checkpoint->ranges);
    if (!checkpoint->ranges) return fail(&checkpoint->failure, CLD_NO_MEMORY, "out of memory");
    for (const cJSON *item = checkpoint->header->child; item; item = item->next) {
        struct entry entry;
        if (strcmp(item->string, METADATA_KEY) == 0) {
            if (!check_metadata(checkpoint, item)) return false;
            continue;
        }
        if (!read_entry(checkpoint, item, &entry)) return false;
        const cld_variable_info *variable = model_find(model, item->string);
        if (variable && !check_match(checkpoint, &entry, variable)) return false;
        if (!variable && !(allow & CLD_ALLOW_EXTRA))
            return refuse(checkpoint, "it has \"%s\", which the model lacks", item->string);
        memcpy(checkpoint->ranges[checkpoint->range_count++], entry.range, sizeof entry.range);
    }
    if (!check_ranges(checkpoint)) return false;
    for (size_t i = 0; i < model->variable_count && !(allow & CLD_ALLOW_MISSING); i++)
        if (!cJSON_GetObjectItemCaseSensitive(checkpoint->header, model->variables[i]->name))
            return refuse(checkpoint, "it lacks \"%s\"", model->variables[i]->name);
    return true;
}

// NULL if the file lacks the variable, or on failure.
static cld_tensor *read_tensor(struct checkpoint *checkpoint, cld_model *model,
                               const cld_variable_info *variable) {
    const cJSON *item = cJSON_GetObjectItemCaseSensitive(checkpoint->header, variable->name);
    struct entry entry;
    if (!item || !read_entry(checkpoint, item, &entry)) return NULL;
    size_t size = bytes_of(variable->tensor);
    void *elements = malloc(size + 1);
    cld_tensor *tensor = NULL;
    if (!elements) fail(&checkpoint->failure, CLD_NO_MEMORY, "out of memory");
    else if (read_at(checkpoint, checkpoint->data_start + entry.range[0], elements, size))
        tensor = model_tensor(model, variable->name, cld_tensor_type(variable->tensor),
                              cld_tensor_shape(variable->tensor), elements, &checkpoint->failure);
    free(elements);
    return tensor;
}

static void replace(struct checkpoint *checkpoint, cld_model *model) {
    cld_tensor **tensors = calloc(model->variable_count, sizeof *tensors);
    if (!tensors) {
        fail(&checkpoint->failure, CLD_NO_MEMORY, "out of memory");
        return;
    }
    for (size_t i = 0; i < model->variable_count && !checkpoint->failure.status; i++)
        tensors[i] = read_tensor(checkpoint, model, model->variables[i]);
    for (size_t i = 0; i < model->variable_count; i++) {
        cld_tensor *spare = tensors[i];
        if (spare && !checkpoint->failure.status) {
            spare = model->variables[i]->tensor;
            model->variables[i]->tensor = tensors[i];
        }
        cld_tensor_free(spare);
    }
    free(tensors);
    cJSON *metadata = cJSON_GetObjectItemCaseSensitive(checkpoint->header, METADATA_KEY);
    if (checkpoint->failure.status || !cJSON_IsObject(metadata)) return;
    cJSON_Delete(model->metadata);
    model->metadata = cJSON_DetachItemViaPointer(checkpoint->header, metadata);
}

cld_status cld_model_restore(cld_model *model, const char *path, uint32_t allow) {
    if (!model_begin(model)) return cld_model_status(model);
    struct checkpoint checkpoint = {0};
    if (!path) path = "";
    uint32_t unknown = allow & ~(uint32_t)(CLD_ALLOW_MISSING | CLD_ALLOW_EXTRA);
    if (unknown)
        fail(&checkpoint.failure, CLD_UNSUPPORTED,
             "this library, of release " CLD_RELEASE ", does not know the flags %" PRIu32, unknown);
    else if (read_header(&checkpoint, path) && check(&checkpoint, model, allow))
        replace(&checkpoint, model);
    if (checkpoint.failure.status)
        fail(&model->latest, checkpoint.failure.status, "cannot restore %s: %s", path,
             checkpoint.failure.message);
    if (checkpoint.file) fclose(checkpoint.file);
    cJSON_Delete(checkpoint.header);
    free(checkpoint.ranges);
    return cld_model_status(model);
}
