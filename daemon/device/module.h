// A client's own OpenCL C, built for one device.
#pragma once

#include "daemon/base/text.h"
#include "daemon/device/device.h"

struct module {
    Cld__Build *build; // Its log and signatures. Never NULL.
    bool prints;
    struct device *device;
    struct kernel **kernels; // As many as it has signatures.
};

// From the disk cache, or else compiled. One that has failed has nothing but its log.
struct module *module_new(struct device *device, const Cld__Source *source, struct error *error);
void module_free(struct module *module);

// Arguments

// A buffer's contents, which a kernel sees as an image.
struct image_source {
    struct place place;
    cld_type type;
    size_t width, height, channels;
    uint32_t flags; // CLD_IMAGE_
};

// An image or a sampler. It must outlive the commands that use it.
struct resource;

// These two set the argument. An image is a copy, which queue_store_image copies back.
struct resource *kernel_set_image(struct kernel *kernel, unsigned index, struct device *device,
                                  struct queue *queue, const struct image_source *picture,
                                  struct error *error);
struct resource *kernel_set_sampler(struct kernel *kernel, unsigned index, struct device *device,
                                    uint32_t flags, struct error *error);
void queue_store_image(struct queue *queue, const struct resource *image, struct error *error);
void resource_free(struct resource *resource);

struct grid {
    unsigned rank;
    size_t global[3], local[3], offset[3]; // local[0] is 0 for the driver to choose.
};

void queue_launch_grid(struct queue *queue, struct kernel *kernel, const struct grid *grid,
                       struct error *error);
