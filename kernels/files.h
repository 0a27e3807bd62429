// The .cl files of this folder, which the build turns into C strings.
#pragma once

struct kernel_file {
    const char *name, *text;
};

// Ends with a row of NULLs.
extern const struct kernel_file kernel_files[];
