#include "dataset.h"

#include <arpa/inet.h>
#include <err.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum { OF_BYTES = 0x800, MAX_COUNT = 1 << 24 };

// An IDX file has a header of big-endian words, for the kind and each size, and then the elements.
static void *read_idx(const char *folder, const char *part, const char *what, int rank,
                      int64_t *count) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte.gz", folder, part, what, rank);
    gzFile file = gzopen(path, "rb");
    if (!file) err(EXIT_FAILURE, "cannot read %s (Debian has it in dataset-fashion-mnist)", path);
    uint32_t header[4] = {0};
    bool fits = gzfread(header, (1 + rank) * sizeof *header, 1, file) == 1 &&
                ntohl(header[0]) == (uint32_t)(OF_BYTES + rank);
    for (int i = 2; i <= rank; i++) fits &= ntohl(header[i]) == SIDE;
    *count = ntohl(header[1]);
    if (!fits || *count < 1 || *count > MAX_COUNT)
        errx(EXIT_FAILURE, "%s does not hold %s as Fashion-MNIST does", path, what);
    size_t size = (size_t)*count * (rank == 1 ? 1 : SIDE * SIDE);
    void *elements = malloc(size);
    if (!elements) err(EXIT_FAILURE, "%s", path);
    if (gzfread(elements, size, 1, file) != 1 || gzgetc(file) != -1 || gzclose(file) != Z_OK)
        errx(EXIT_FAILURE, "%s is cut off or damaged", path);
    return elements;
}

struct dataset dataset_read(const char *folder, const char *part) {
    struct dataset dataset;
    int64_t label_count;
    dataset.images = read_idx(folder, part, "images", 3, &dataset.count);
    dataset.labels = read_idx(folder, part, "labels", 1, &label_count);
    if (label_count != dataset.count)
        errx(EXIT_FAILURE, "%s: there is not one label for each %s image", folder, part);
    return dataset;
}

void dataset_deinit(struct dataset *dataset) {
    free(dataset->images);
    free(dataset->labels);
}
