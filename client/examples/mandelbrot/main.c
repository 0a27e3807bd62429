// Draws the Mandelbrot set into a mapped tensor, which this process then saves where it lies.
#include <stb_image_write.h>
#include <stdio.h>

#include "cld_kernel.h"

enum { WIDTH = 960, HEIGHT = 640, CHANNELS = 4 };

// With no fused multiply-add, every device draws the same picture.
static const char source[] =
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "kernel void draw(global uchar4 *pixels, float2 corner, float pixel_size) {\n"
    "    int x = get_global_id(0), y = get_global_id(1), n = 0;\n"
    "    float2 c = corner + pixel_size * (float2)(x, y), z = 0;\n"
    "    for (; n < STEPS && z.x * z.x + z.y * z.y <= 4; n++)\n"
    "        z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;\n"
    "    n %= STEPS;\n"
    "    pixels[y * get_global_size(0) + x] = convert_uchar4_sat((int4)(4 * n, 7 * n, 16 * n, "
    "255));\n"
    "}\n";

int main(int count, char **words) {
    if (count > 2) return fputs("usage: mandelbrot [PICTURE.png]\n", stderr), 2;
    const char *path = count > 1 ? words[1] : "mandelbrot.png", *define = "STEPS=200";
    const float corner[] = {-2.125F, -1};

    cld_client *client = cld_connect(CLD_CONNECT_OPTIONS(.own_kernels = 1));
    cld_program *program =
        cld_build(client, source, CLD_BUILD_OPTIONS(.define_count = 1, .defines = &define));
    cld_tensor *pixels = cld_tensor_new(client, CLD_U8, CLD_SHAPE(HEIGHT, WIDTH, CHANNELS),
                                        CLD_TENSOR_OPTIONS(.mapped = 1));
    cld_job *job = cld_call(program, "draw", CLD_RANGE(WIDTH, HEIGHT),
                            CLD_ARGUMENTS(cld_inout(CLD_TENSOR(pixels)),
                                          cld_by_value(CLD_HOST(CLD_F32, CLD_SHAPE(2), corner)),
                                          cld_float(2.0F / HEIGHT)),
                            NULL);
    int failed = 1;
    if (cld_wait(job, CLD_FOREVER) != CLD_OK)
        fprintf(stderr, "mandelbrot: %s\n", cld_job_error(job));
    else if (!stbi_write_png(path, WIDTH, HEIGHT, CHANNELS, cld_tensor_data(pixels), 0))
        perror(path);
    else failed = puts(path) < 0;

    cld_job_free(job);
    cld_tensor_free(pixels);
    cld_program_free(program);
    cld_client_free(client);
    return failed;
}
