// The .cl files below this folder, which the build turns into C strings.
#pragma once

struct kernel_file {
    const char *name; // As in an #include line: "common/prelude.cl".
    const char *text;
};

// Ends with a row of NULLs.
extern const struct kernel_file kernel_files[];
