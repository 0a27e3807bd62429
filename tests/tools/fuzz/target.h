// What each fuzz target defines. libFuzzer calls it, or else replay.c does.
#pragma once

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

// A target may change inputs in its own way, and fall back on libFuzzer's.
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t limit, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t limit) __attribute__((weak));
