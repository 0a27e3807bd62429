// Memfds, in which large data reaches the daemon. These calls need no lock.
#pragma once

#include <sys/types.h>

#include "client/lib/error.h"

// A file of zeros whose size is sealed, or -1.
int memfd_of_size(size_t size, struct error *error);
// A sealed copy of a file, or -1.
int memfd_copy_of(int file, struct error *error);

// The large constants of a graph, in one memfd. A blob grows until it is sealed. Once it is sealed,
// or in a forked child, others hold its memfd too, so further growth happens in a copy.
struct blob {
    int fd; // -1 while the blob is empty.
    size_t size;
    pid_t writer;
    bool sealed;
};

bool blob_append(struct blob *blob, const void *bytes, size_t size, uint64_t *offset,
                 struct error *error);
// Seals the blob, and gives a descriptor that the caller must close, or -1 for an empty blob.
bool blob_seal(struct blob *blob, int *fd, struct error *error);
void blob_deinit(struct blob *blob);
