#include "client/onnx/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/unpack.h"

#define LFS_POINTER "version https://git-lfs"
#define IS_LFS_POINTER "is a git-lfs pointer, not the data: fetch that with `git lfs pull`"

enum { IR_VERSION_TAG = 0x08 }; // The first byte of every exporter's file.

struct file {
    int fd;
    size_t size;
};

static bool is_lfs_pointer(int fd) {
    char start[sizeof LFS_POINTER - 1];
    return pread(fd, start, sizeof start, 0) == sizeof start &&
           memcmp(start, LFS_POINTER, sizeof start) == 0;
}

// Error messages call the file `subject`. Even after a failure, the caller closes the descriptor
// unless it is -1.
static bool open_file(struct reader *reader, const char *path, const char *subject,
                      struct file *file) {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (file->fd < 0 || fstat(file->fd, &status) < 0)
        return reader_fail(reader, errno == EACCES ? CLD_DENIED : CLD_INVALID, "cannot open %s: %m",
                           subject);
    if (!S_ISREG(status.st_mode))
        return reader_fail(reader, CLD_INVALID, "%s is %s", subject,
                           S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    if (is_lfs_pointer(file->fd))
        return reader_fail(reader, CLD_INVALID, "%s " IS_LFS_POINTER, subject);
    file->size = (size_t)status.st_size;
    return true;
}

static bool map_window(struct reader *reader, int fd, size_t offset, size_t size,
                       struct window *window) {
    size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
    void *mapping =
        mmap(NULL, lead + size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, (off_t)(offset - lead));
    if (mapping == MAP_FAILED) {
        reader_fail(reader, CLD_NO_MEMORY, "cannot map %zu bytes: %m", size);
        return false;
    }
    *window = (struct window){(uint8_t *)mapping + lead, mapping, lead + size};
    return true;
}

void window_deinit(struct window *window) {
    if (window->mapping) munmap(window->mapping, window->mapping_size);
}

// The model

// A .ort file is a FlatBuffer, whose identifier follows the offset of its root.
static bool is_ort_format(const uint8_t *bytes, size_t size) {
    return size >= 8 && memcmp(bytes + 4, "ORTM", 4) == 0;
}

static bool check_size(struct reader *reader) {
    if (reader->file_size == 0) return reader_fail(reader, CLD_INVALID, "the file is empty");
    return reader->file_size <= INT_MAX ||
           reader_fail(reader, CLD_INVALID,
                       "not an ONNX model: one over 2 GiB keeps its weights as external data");
}

static bool unpack_model(struct reader *reader, const uint8_t *bytes) {
    reader->model = message_unpack(&onnx__model__descriptor, bytes, reader->file_size);
    if (reader->model && reader->model->graph) return true;
    if (is_ort_format(bytes, reader->file_size))
        return reader_fail(reader, CLD_UNSUPPORTED,
                           "it is in ONNX Runtime's own .ort format; use the original .onnx file");
    if (bytes[0] != IR_VERSION_TAG) return reader_fail(reader, CLD_INVALID, "not an ONNX model");
    if (!reader->model) return reader_fail(reader, CLD_INVALID, "the file is cut off or damaged");
    return reader_fail(reader, CLD_INVALID,
                       "the file holds no graph: it is cut off, or not an ONNX model");
}

bool file_read_model(struct reader *reader) {
    if (reader->bytes) return check_size(reader) && unpack_model(reader, reader->bytes);
    struct file file = {0};
    struct window window = {0};
    bool read = open_file(reader, reader->path, "the file", &file);
    reader->file_size = file.size;
    read = read && check_size(reader) && map_window(reader, file.fd, 0, file.size, &window) &&
           unpack_model(reader, window.bytes);
    window_deinit(&window);
    if (file.fd >= 0) close(file.fd);
    return read;
}

// External data

static bool has_parent_step(const char *location) {
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && memcmp(part, "..", 2) == 0) return true;
        part += length;
    }
    return false;
}

// What follows `folder` in `path`, or NULL if the path is elsewhere.
static const char *below(const char *folder, const char *path) {
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(folder, path, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

// Data must really lie in the model's folder, whatever links lead to it. But caches, Hugging Face's
// among them, keep all files in one store and fill the folder with links. So where the model is
// itself a link, the files right beside its target count too.
static bool is_confined(const char *data, const char *folder, const char *model) {
    char real[PATH_MAX];
    if (realpath(folder, real) && below(real, data)) return true;
    const char *rest = realpath(model, real) ? below(dirname(real), data) : NULL;
    return rest && !strchr(rest, '/');
}

static bool locate(struct reader *reader, const char *location, const char *subject,
                   char real[PATH_MAX]) {
    if (!reader->path)
        return reader_fail(reader, CLD_INVALID, "%s has no folder: load the model by its path",
                           subject);
    if (*location == '/' || has_parent_step(location))
        return reader_fail(reader, CLD_DENIED, "%s is outside the model's folder", subject);
    char model[PATH_MAX], path[PATH_MAX];
    snprintf(model, sizeof model, "%s", reader->path);
    const char *folder = dirname(model);
    if (snprintf(path, sizeof path, "%s/%s", folder, location) >= (int)sizeof path)
        return reader_fail(reader, CLD_INVALID, "%s has too long a path", subject);
    if (!realpath(path, real))
        return reader_fail(reader, CLD_INVALID, "cannot open %s: %m", subject);
    return is_confined(real, folder, reader->path) ||
           reader_fail(reader, CLD_DENIED, "%s is a link that leads outside the model's folder",
                       subject);
}

static const char *find_entry(const Onnx__Tensor *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(tensor->external_data[i]->key, key) == 0) return tensor->external_data[i]->value;
    return NULL;
}

// Leaves `number` alone where the tensor has no such entry.
static bool read_number(struct reader *reader, const Onnx__Tensor *tensor, const char *key,
                        size_t *number) {
    const char *text = find_entry(tensor, key);
    if (!text) return true;
    char *end;
    *number = strtoull(text, &end, 10);
    return (isdigit((unsigned char)*text) && !*end) ||
           reader_fail(reader, CLD_INVALID, "tensor \"%s\": \"%s\" is no %s", tensor->name, text,
                       key);
}

bool file_map_external(struct reader *reader, const Onnx__Tensor *tensor, size_t size,
                       struct window *window) {
    const char *location = find_entry(tensor, "location");
    size_t offset = 0, length = size;
    if (!location || !*location)
        return reader_fail(reader, CLD_INVALID, "tensor \"%s\" does not say where its data is",
                           tensor->name);
    if (!read_number(reader, tensor, "offset", &offset) ||
        !read_number(reader, tensor, "length", &length))
        return false;
    // Some exporters write a length of 0 for none.
    if (length && length != size)
        return reader_fail(reader, CLD_INVALID,
                           "tensor \"%s\" has %zu bytes of external data, and needs %zu",
                           tensor->name, length, size);

    char subject[PATH_MAX], path[PATH_MAX];
    snprintf(subject, sizeof subject, "external data \"%s\"", location);
    struct file file = {.fd = -1};
    bool mapped =
        locate(reader, location, subject, path) && open_file(reader, path, subject, &file);
    if (mapped && (offset > file.size || size > file.size - offset))
        mapped = reader_fail(reader, CLD_INVALID,
                             "%s is cut off: tensor \"%s\" reaches past its %zu bytes", subject,
                             tensor->name, file.size);
    mapped = mapped && map_window(reader, file.fd, offset, size, window);
    if (file.fd >= 0) close(file.fd);
    return mapped;
}
