// Turns a client's source into the text and options that the driver gets. It needs no device.
#pragma once

#include "cld.pb-c.h"
#include "daemon/base/allocate.h"
#include "daemon/base/error.h"
#include "daemon/base/text.h"

// Fails for an option that could make the compiler read a file, or take anything but OpenCL C.
bool check_build_options(const char *options, struct error *error);

// Adds the defines, and HAVE_ for each of the `extensions`.
bool write_defines(struct text *text, const Cld__Source *source, const char *extensions,
                   struct error *error);

// What messages call the source.
const char *source_name(const Cld__Source *source);

// Adds one file. An #include of header number N becomes one of the path `prefix`N, and any other
// becomes an #error. That is for the sake of a clear message: Landlock is what keeps files closed.
void write_file(struct text *text, const Cld__Source *source, const char *name, const char *content,
                const char *prefix);

// NVIDIA's compiler ignores #line. This puts the client's files and lines into its log, given the
// `prefix` of write_file and how many lines of defines came before the source.
void write_log(struct text *text, const Cld__Source *source, const char *log, const char *prefix,
               size_t define_lines);

// The extension whose lack a failed build's log points to, or NULL.
const char *missing_extension(struct arena *arena, const char *log, const char *extensions);
