// Runs a fuzz target once on each file named, with no fuzzer.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/tools/fuzz/target.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        struct stat file;
        int fd = open(argv[i], O_RDONLY);
        if (fd < 0 || fstat(fd, &file) < 0) return perror(argv[i]), EXIT_FAILURE;
        uint8_t *bytes = malloc((size_t)file.st_size);
        ssize_t size = read(fd, bytes, (size_t)file.st_size);
        close(fd);
        fprintf(stderr, "%s\n", argv[i]);
        if (size >= 0) LLVMFuzzerTestOneInput(bytes, (size_t)size);
        free(bytes);
    }
    return EXIT_SUCCESS;
}
