// A module: a client's own OpenCL C, built for one device. Also the kinds of argument and launch
// that only its kernels have.
#pragma once

#include "daemon/base/text.h"
#include "daemon/device/device.h"

struct module {
    Cld__Build *build; // The build log and the kernels' signatures. Never NULL.
    bool prints;       // Its kernels may write to standard output or standard error.
    struct device *device;
    struct kernel **kernels; // One for each signature.
};

// Loads the module from the disk cache, or else compiles it. After a failure the module has nothing
// but its log.
struct module *module_new(struct device *device, const Cld__Source *source, struct error *error);
void module_free(struct module *module);

// Arguments

// The part of a buffer that a kernel sees as an image.
struct image_source {
    struct place place;
    cld_type type;
    size_t width, height, channels;
    uint32_t flags; // The CLD_IMAGE_ flags of cld_kernel.h.
};

// An image or a sampler. It must outlive the commands that use it.
struct resource;

// Each makes a resource and sets it as argument `index`. An image is a copy of its source, and
// queue_store_image copies it back.
struct resource *kernel_set_image(struct kernel *kernel, unsigned index, struct device *device,
                                  struct queue *queue, const struct image_source *source,
                                  struct error *error);
struct resource *kernel_set_sampler(struct kernel *kernel, unsigned index, struct device *device,
                                    uint32_t flags, struct error *error);
void queue_store_image(struct queue *queue, const struct resource *image, struct error *error);
void resource_free(struct resource *resource);

// An NDRange, as the client gave it.
struct grid {
    unsigned rank;
    size_t global[3], local[3], offset[3]; // local[0] is 0 for the driver to choose.
};

void queue_launch_grid(struct queue *queue, struct kernel *kernel, const struct grid *grid,
                       struct error *error);
