#include "daemon/compiler/codegen/kernel_source.h"

#include <assert.h>
#include <string.h>

#include "kernels/files.h"

static const char *file_text(const char *name, size_t length) {
    const struct kernel_file *file = kernel_files;
    while (file->name && (strlen(file->name) != length || memcmp(file->name, name, length) != 0))
        file++;
    assert(file->name);
    return file->text;
}

void source_expand(struct text *text, const char *source) {
    static const char directive[] = "#include \"";
    for (const char *found; (found = strstr(source, directive));) {
        const char *name = found + strlen(directive);
        size_t length = strcspn(name, "\"");
        text_add_bytes(text, source, found - source);
        source_expand(text, file_text(name, length));
        source = name + length + 1;
    }
    text_add(text, "%s", source);
}
