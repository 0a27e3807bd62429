// Images and samplers, as arguments of a client's own kernels.
#include <stdlib.h>

#include "cld_kernel.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/device_query.h"
#include "daemon/device/module.h"
#include "proto/types.h"

struct resource {
    cl_mem image;
    cl_sampler sampler;
    struct image_source source;
};

static const size_t origin[3];

// 0 if no image has channels of this type.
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

static cl_mem make_image(struct device *device, const struct image_source *source,
                         struct error *error) {
    cl_image_format format = {source->channels == 1   ? CL_R
                              : source->channels == 2 ? CL_RG
                                                      : CL_RGBA,
                              channel_type(source->type, source->flags & CLD_IMAGE_INTEGERS)};
    if (source->flags & CLD_IMAGE_BGRA && source->channels == 4)
        format.image_channel_order = CL_BGRA;
    cl_image_desc layout = {CL_MEM_OBJECT_IMAGE2D, source->width, source->height};
    cl_int code = CL_IMAGE_FORMAT_NOT_SUPPORTED;
    cl_mem image = NULL;
    if (format.image_channel_data_type && opencl_number(device->id, CL_DEVICE_IMAGE_SUPPORT))
        image = clCreateImage(device->context, CL_MEM_READ_WRITE, &format, &layout, NULL, &code);
    const char *name = device->info.description->name;
    if (code == CL_IMAGE_FORMAT_NOT_SUPPORTED || code == CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)
        error_set(
            error, CLD_UNSUPPORTED,
            "%s has no images of %zu channels of %s; `cldctl devices --all` lists its formats",
            name, source->channels, type_name(source->type));
    if (code == CL_INVALID_IMAGE_SIZE || code == CL_INVALID_IMAGE_DESCRIPTOR)
        error_set(error, CLD_UNSUPPORTED, "%s has no images of %zu x %zu pixels", name,
                  source->width, source->height);
    opencl_check(code, "making an image", error);
    return image;
}

struct resource *kernel_set_image(struct kernel *kernel, unsigned index, struct device *device,
                                  struct queue *queue, const struct image_source *source,
                                  struct error *error) {
    cl_mem image = error->status ? NULL : make_image(device, source, error);
    if (!image) return NULL;
    opencl_check(clEnqueueCopyBufferToImage(
                     queue->handle, source->place.memory->handle, image, source->place.offset,
                     origin, (size_t[]){source->width, source->height, 1}, 0, NULL, NULL),
                 "filling an image", error);
    kernel_set_value(kernel, index, &image, sizeof(cl_mem), error);
    return duplicate(&(struct resource){image, .source = *source}, sizeof(struct resource));
}

void queue_store_image(struct queue *queue, const struct resource *image, struct error *error) {
    if (error->status) return;
    const struct image_source *source = &image->source;
    opencl_check(clEnqueueCopyImageToBuffer(queue->handle, image->image,
                                            source->place.memory->handle, origin,
                                            (size_t[]){source->width, source->height, 1},
                                            source->place.offset, 0, NULL, NULL),
                 "reading an image", error);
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
