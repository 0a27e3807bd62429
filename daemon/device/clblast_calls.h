// The calls of CLBlast: for the matrix products of plans, and for the BLAS of clients. A call
// cannot be interrupted, so a large call is made block by block.
// device.h declares the functions that enqueue blocks.
#pragma once

// Releases the programs that CLBlast keeps. Call it before the context is released.
void blas_release(void);
