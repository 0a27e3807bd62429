// Images, samplers and ranges, for a client's own kernels.
#include <stdlib.h>

#include "cld_kernel.h"
#include "daemon/device/module.h"
#include "daemon/device/opencl.h"
#include "proto/types.h"

struct resource {
    cl_mem image;
    cl_sampler sampler;
    struct image_source picture;
};

static const size_t origin[3];

// 0 if there is none.
static cl_channel_type channel_type(cld_type type, bool integers) {
    switch (type) {
    case CLD_U8: return integers ? CL_UNSIGNED_INT8 : CL_UNORM_INT8;
    case CLD_I8: return integers ? CL_SIGNED_INT8 : CL_SNORM_INT8;
    case CLD_U16: return integers ? CL_UNSIGNED_INT16 : CL_UNORM_INT16;
    case CLD_I16: return integers ? CL_SIGNED_INT16 : CL_SNORM_INT16;
    case CLD_U32: return CL_UNSIGNED_INT32;
    case CLD_I32: return CL_SIGNED_INT32;
    case CLD_F16: return CL_HALF_FLOAT;
    case CLD_F32: return CL_FLOAT;
    default: return 0;
    }
}

static cl_mem make_image(struct device *device, const struct image_source *picture,
                         struct error *error) {
    cl_image_format format = {picture->channels == 1   ? CL_R
                              : picture->channels == 2 ? CL_RG
                                                       : CL_RGBA,
                              channel_type(picture->type, picture->flags & CLD_IMAGE_INTEGERS)};
    if (picture->flags & CLD_IMAGE_BGRA && picture->channels == 4)
        format.image_channel_order = CL_BGRA;
    cl_image_desc layout = {CL_MEM_OBJECT_IMAGE2D, picture->width, picture->height};
    cl_int code = CL_IMAGE_FORMAT_NOT_SUPPORTED;
    cl_mem image = NULL;
    if (format.image_channel_data_type && opencl_number(device->id, CL_DEVICE_IMAGE_SUPPORT))
        image = clCreateImage(device->context, CL_MEM_READ_WRITE, &format, &layout, NULL, &code);
    const char *name = device->info.description->name;
    if (code == CL_IMAGE_FORMAT_NOT_SUPPORTED || code == CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)
        error_set(
            error, CLD_UNSUPPORTED,
            "%s has no images of %zu channels of %s; `cldctl devices --all` lists its formats",
            name, picture->channels, type_name(picture->type));
    if (code == CL_INVALID_IMAGE_SIZE || code == CL_INVALID_IMAGE_DESCRIPTOR)
        error_set(error, CLD_UNSUPPORTED, "%s has no images of %zu x %zu pixels", name,
                  picture->width, picture->height);
    opencl_check(code, "making an image", error);
    return image;
}

struct resource *kernel_set_image(struct kernel *kernel, unsigned index, struct device *device,
                                  struct queue *queue, const struct image_source *picture,
                                  struct error *error) {
    cl_mem image = error->status ? NULL : make_image(device, picture, error);
    if (!image) return NULL;
    opencl_check(clEnqueueCopyBufferToImage(
                     queue->handle, picture->place.memory->handle, image, picture->place.offset,
                     origin, (size_t[]){picture->width, picture->height, 1}, 0, NULL, NULL),
                 "filling an image", error);
    kernel_set_value(kernel, index, &image, sizeof(cl_mem), error);
    return duplicate(&(struct resource){image, .picture = *picture}, sizeof(struct resource));
}

void queue_store_image(struct queue *queue, const struct resource *image, struct error *error) {
    if (error->status) return;
    const struct image_source *picture = &image->picture;
    opencl_check(clEnqueueCopyImageToBuffer(queue->handle, image->image,
                                            picture->place.memory->handle, origin,
                                            (size_t[]){picture->width, picture->height, 1},
                                            picture->place.offset, 0, NULL, NULL),
                 "reading an image", error);
}

// Making a sub-buffer shows in the time of a small job, so the memory keeps it for the next.
void kernel_set_sub_buffer(struct kernel *kernel, unsigned index, struct place place, size_t size,
                           struct error *error) {
    if (error->status) return;
    struct memory *whole = place.memory;
    if (index >= whole->part_count)
        whole->parts = reallocate(whole->parts, index + 1, sizeof *whole->parts);
    while (index >= whole->part_count) whole->parts[whole->part_count++] = (struct part){0};
    struct part *part = &whole->parts[index];
    if (!part->handle || part->region.origin != place.offset || part->region.size != size) {
        if (part->handle) clReleaseMemObject(part->handle);
        cl_int code;
        part->region = (cl_buffer_region){place.offset, size};
        part->handle =
            clCreateSubBuffer(whole->handle, 0, CL_BUFFER_CREATE_TYPE_REGION, &part->region, &code);
        if (!opencl_check(code, "taking a part of device memory", error)) return;
    }
    kernel_set_value(kernel, index, &part->handle, sizeof(cl_mem), error);
}

struct resource *kernel_set_sampler(struct kernel *kernel, unsigned index, struct device *device,
                                    uint32_t flags, struct error *error) {
    if (error->status) return NULL;
    cl_addressing_mode edge = flags & CLD_SAMPLER_BORDER   ? CL_ADDRESS_CLAMP
                              : flags & CLD_SAMPLER_REPEAT ? CL_ADDRESS_REPEAT
                              : flags & CLD_SAMPLER_MIRROR ? CL_ADDRESS_MIRRORED_REPEAT
                                                           : CL_ADDRESS_CLAMP_TO_EDGE;
    cl_int code;
    cl_sampler sampler =
        clCreateSampler(device->context, (flags & CLD_SAMPLER_NORMALIZED) != 0, edge,
                        flags & CLD_SAMPLER_LINEAR ? CL_FILTER_LINEAR : CL_FILTER_NEAREST, &code);
    if (!opencl_check(code, "making a sampler", error)) return NULL;
    kernel_set_value(kernel, index, &sampler, sizeof(cl_sampler), error);
    return duplicate(&(struct resource){.sampler = sampler}, sizeof(struct resource));
}

void resource_free(struct resource *resource) {
    if (!resource) return;
    if (resource->image) clReleaseMemObject(resource->image);
    if (resource->sampler) clReleaseSampler(resource->sampler);
    free(resource);
}

void queue_launch_grid(struct queue *queue, struct kernel *kernel, const struct grid *grid,
                       struct error *error) {
    if (error->status) return;
    bool has_offset = grid->offset[0] || grid->offset[1] || grid->offset[2];
    cl_int code = clEnqueueNDRangeKernel(queue->handle, (cl_kernel)kernel, grid->rank,
                                         has_offset ? grid->offset : NULL, grid->global,
                                         grid->local[0] ? grid->local : NULL, 0, NULL, NULL);
    // Here the driver's complaints are about what the client asked for.
    if (!opencl_check(code, "launching the kernel", error) && code <= CL_INVALID_VALUE)
        error->status = CLD_INVALID;
}
