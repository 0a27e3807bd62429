// Blurs a picture. The sampler repeats the pixels of the edge, so the kernel needs no bounds.
#include <stb_image.h>
#include <stb_image_write.h>
#include <stdio.h>

#include "cld_kernel.h"

enum { CHANNELS = 4 };

static const char source[] =
    "kernel void blur(read_only image2d_t picture, sampler_t edge, write_only image2d_t soft) {\n"
    "    int2 at = (int2)(get_global_id(0), get_global_id(1));\n"
    "    float4 sum = 0;\n"
    "    for (int y = -2; y <= 2; y++)\n"
    "        for (int x = -2; x <= 2; x++) sum += read_imagef(picture, edge, at + (int2)(x, y));\n"
    "    write_imagef(soft, at, rint(sum / 25 * 255) / 255); // Devices round a little apart.\n"
    "}\n";

int main(int count, char **words) {
    if (count != 3) return fputs("usage: blur PICTURE BLURRED.png\n", stderr), 2;
    int width, height;
    stbi_uc *pixels = stbi_load(words[1], &width, &height, NULL, CHANNELS);
    if (!pixels)
        return fprintf(stderr, "blur: cannot read %s: %s\n", words[1], stbi_failure_reason()), 1;

    cld_client *client = cld_connect(CLD_CONNECT_OPTIONS(.own_kernels = 1));
    cld_program *program = cld_build(client, source, NULL);
    cld_shape shape = CLD_SHAPE(height, width, CHANNELS);
    cld_job *job = cld_call(program, "blur", CLD_RANGE(width, height),
                            CLD_ARGUMENTS(cld_in(CLD_HOST(CLD_U8, shape, pixels)), cld_sampler(0),
                                          cld_out(CLD_U8, shape)),
                            NULL);
    int failed = 1;
    if (cld_wait(job, CLD_FOREVER) != CLD_OK) fprintf(stderr, "blur: %s\n", cld_job_error(job));
    else if (!stbi_write_png(words[2], width, height, CHANNELS, cld_job_output(job, "soft")->data,
                             0))
        perror(words[2]);
    else failed = 0;

    cld_job_free(job);
    cld_program_free(program);
    cld_client_free(client);
    stbi_image_free(pixels);
    return failed;
}
