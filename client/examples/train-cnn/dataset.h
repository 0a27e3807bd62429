// Labelled images in the IDX format of MNIST and Fashion-MNIST.
#pragma once

#include <stdint.h>

#include "network.h"

struct dataset {
    int64_t count;
    uint8_t (*images)[SIDE * SIDE];
    uint8_t *labels;
};

// `part` is "train" or "t10k". Exits if the files are missing or damaged.
struct dataset dataset_read(const char *folder, const char *part);
void dataset_deinit(struct dataset *dataset);
