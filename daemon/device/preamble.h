// Turns a client's source into the text and options that the driver gets. It needs no device.
#pragma once

#include "cld.pb-c.h"
#include "daemon/base/allocate.h"
#include "daemon/base/error.h"
#include "daemon/base/text.h"

// Fails for an option that could make the compiler read a file, or take anything but OpenCL C.
bool check_build_options(const char *options, struct error *error);

// Adds the source's defines, and a HAVE_ macro for each of the `extensions`.
bool preamble_add_defines(struct text *text, const Cld__Source *source, const char *extensions,
                          struct error *error);

// The source's file name, as messages give it.
const char *source_name(const Cld__Source *source);

// Adds the source's text or one of its headers. An #include of header number N is rewritten to the
// path `prefix`N, and any other becomes an #error. The #error is only for a clear message: Landlock
// is what keeps other files closed.
void preamble_add_file(struct text *text, const Cld__Source *source, const char *name,
                       const char *content, const char *prefix);

// NVIDIA's compiler ignores #line. This adds its log with the client's own files and lines put in,
// given the `prefix` of preamble_add_file and how many lines of defines came before the source.
void remap_build_log(struct text *text, const Cld__Source *source, const char *log,
                     const char *prefix, size_t define_lines);

// The extension whose lack a failed build's log points to, or NULL.
const char *missing_extension(struct arena *arena, const char *log, const char *extensions);
