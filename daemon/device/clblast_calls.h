// The calls of CLBlast: for the matrix products of plans, and for the BLAS of clients. A call
// cannot be interrupted, so a large call is made block by block.
// device.h declares the functions that enqueue blocks.
#pragma once

#include "daemon/device/device.h"

// CLBlast fills its database of tuning parameters at first use, without a lock. This fills the
// database under one. A thread must call it before it uses a routine that is not prepared yet.
void blas_load_database(struct queue *queue, struct error *error);

// How many blocks this process has enqueued. For many of them CLBlast allocates buffers of its own.
uint64_t blas_queued_blocks(void);

// Releases the programs that CLBlast keeps. Call it before the context is released.
void blas_release(void);
