// The addresses of buffers on the device.
//
// NVIDIA's driver spends up to a third of a launch on tracking the launch's buffers, and nothing on
// an argument that is NULL. So where buffers never move, a launch passes NULL, and puts the
// buffer's address into the offset that the kernel adds to it. OpenCL has no call that tells the
// address, so a kernel reports it when the buffer is made.
#pragma once

#include "daemon/device/device_internal.h"

// Prepares the locator, if the device's buffers never move.
bool locator_init(struct device *device, const struct worker_settings *settings,
                  struct error *error);
void locator_deinit(struct locator *locator);
// Finds the address of new memory, if the locator has its kernel. This makes a lazy driver allocate
// the memory, and so fails if the device is full.
bool memory_locate(struct memory *memory, struct error *error);
