// cldctl kernel: builds OpenCL C, and then runs a kernel or lists the kernels.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/kernel_arguments.h"
#include "client/cldctl/model.h"
#include "client/cldctl/print.h"
#include "client/cldctl/save.h"

// Returns the file's text, which the caller frees, or NULL after printing an error.
static char *read_source(const char *path) {
    FILE *file = fopen(path, "re");
    char *text = NULL;
    ssize_t length = file ? getdelim(&text, &(size_t){0}, '\0', file) : -1;
    bool good = length > 0 && text[length - 1];
    if (length > 0 && !good) complain("%s has a NUL byte: if it is UTF-16, save it as UTF-8", path);
    else if (!file || ferror(file)) complain("cannot read %s: %m", path);
    else if (!good) text = or_die(realloc(text, 1)), *text = '\0', good = true;
    if (file) fclose(file);
    if (good) return text;
    free(text);
    return NULL;
}

// A header inside the source's folder is known by its path from there, and any other by its name.
static const char *header_name(const char *source, const char *path) {
    size_t folder = (size_t)(basename(source) - source);
    bool inside = strncmp(source, path, folder) == 0 && path[folder] != '/' &&
                  strncmp(path + folder, "../", 3) != 0;
    if (!inside) return basename(path);
    return path + folder + (strncmp(path + folder, "./", 2) == 0 ? 2 : 0);
}

// Builds the command's source. NULL after printing an error.
static cld_program *build(cld_client *client, const struct options *options) {
    struct words paths = options->kernel.headers, defines = options->kernel.defines;
    cld_header *headers = allocate(paths.count, sizeof *headers);
    char *source = read_source(options->kernel.file);
    bool read = source;
    for (size_t i = 0; read && i < paths.count; i++) {
        headers[i] = (cld_header){header_name(options->kernel.file, paths.items[i]),
                                  read_source(paths.items[i])};
        read = headers[i].text;
    }
    cld_program *program =
        read ? cld_build(client, source,
                         CLD_BUILD_OPTIONS(.file_name = basename(options->kernel.file),
                                           .options = options->kernel.build_options,
                                           .define_count = defines.count, .defines = defines.items,
                                           .header_count = paths.count, .headers = headers))
             : NULL;
    for (size_t i = 0; i < paths.count; i++) free((char *)headers[i].text);
    free(headers);
    free(source);
    const char *log = cld_program_log(program);
    // The daemon has removed the log's control characters.
    if (log[strspn(log, " \n")]) fputs(log, stderr);
    if (cld_program_status(program) == CLD_OK) return program;
    if (read) complain("%s", cld_program_error(program));
    cld_program_free(program);
    return NULL;
}

static void list_kernels(const cld_program *program) {
    static const char *const spaces[] = {
        [CLD_PARAMETER_BUFFER] = "global ", [CLD_PARAMETER_LOCAL] = "local "};
    const cld_kernel_info *kernel;
    for (size_t k = 0; (kernel = cld_program_kernel_at(program, k)); k++) {
        print_text("%s(", kernel->name);
        for (uint32_t i = 0; i < kernel->parameter_count; i++) {
            const cld_parameter *parameter = kernel->parameters[i];
            bool points =
                parameter->kind == CLD_PARAMETER_BUFFER || parameter->kind == CLD_PARAMETER_LOCAL;
            print_text("%s%s%s %s", i ? ", " : "", points ? spaces[parameter->kind] : "",
                       parameter->type_name, parameter->name);
        }
        printf(")\n   groups of up to %" PRIu64 ", best in multiples of %" PRIu64 "; %" PRIu64
               " bytes of local memory\n",
               kernel->max_group_size, kernel->group_size_multiple, kernel->local_memory);
    }
}

static bool parse_range(const struct options *options, cld_range *range) {
    int32_t rank, local_rank, offset_rank;
    if (!sizes_parse("--global", options->kernel.global, 3, range->global, &rank)) return false;
    range->rank = (uint32_t)(local_rank = offset_rank = rank);
    return (!options->kernel.local ||
            sizes_parse("--local", options->kernel.local, 3, range->local, &local_rank)) &&
           (!options->kernel.offset ||
            sizes_parse("--offset", options->kernel.offset, 3, range->offset, &offset_rank)) &&
           ((local_rank == rank && offset_rank == rank) ||
            complain("--local and --offset take as many numbers as --global"));
}

static bool save(cld_job *job, const struct typed_argument *typed, size_t count) {
    struct output *outputs = allocate(count, sizeof *outputs);
    size_t output_count = 0;
    bool distinct = true;
    for (size_t i = 0; i < count; i++) {
        const cld_result *result = typed[i].saved_as ? cld_job_output_at(job, output_count) : NULL;
        for (size_t j = 0; result && j < output_count; j++)
            if (strcmp(outputs[j].path, typed[i].saved_as) == 0)
                distinct = complain("two outputs would both be saved as %s", outputs[j].path);
        if (result) outputs[output_count++] = (struct output){result->name, typed[i].saved_as};
    }
    bool saved = distinct && save_outputs(job, outputs, output_count);
    free(outputs);
    return saved;
}

static bool launch(cld_program *program, const struct options *options) {
    struct words words = options->kernel.arguments;
    struct typed_argument *typed = allocate(words.count, sizeof *typed);
    cld_argument *arguments = allocate(words.count, sizeof *arguments);
    cld_range range = {0};
    bool good = parse_range(options, &range);
    for (size_t i = 0; good && i < words.count; i++)
        good = argument_parse(&typed[i], words.items[i], &arguments[i]);
    if (good) {
        cld_job *job = cld_call(program, options->kernel.name, range,
                                cld_arguments_of(words.count, arguments), NULL);
        good = model_await(job);
        fputs(cld_job_text(job), stdout);
        good = good && save(job, typed, words.count);
        cld_job_free(job);
    }
    for (size_t i = 0; i < words.count; i++) argument_deinit(&typed[i]);
    free(typed);
    free(arguments);
    return good;
}

bool command_kernel(cld_client *client, const struct options *options) {
    cld_program *program = build(client, options);
    if (program && !options->kernel.name) list_kernels(program);
    bool succeeded = program && (!options->kernel.name || launch(program, options));
    cld_program_free(program);
    return succeeded;
}
