// A depthwise or narrowly grouped convolution. A work-item computes four channels of STRIP
// neighbouring pixels. Neighbouring work-items take a `band` of such runs of channels, and then the
// lines below. The filters b are [taps][channels of a group][all filters].

#define SPAN ((STRIP - 1) * STRIDE + WINDOW_WIDTH) // The pixels under a strip's windows.
#define INPUTS (DEPTHWISE ? 1 : 4)                 // The channels that a sum reads at a step.

// The padding is chosen before the numbers are decoded, so that no load waits behind a branch.
#define Bits_f32 float4
#define Bits_f16 ushort4
#define Bits_bf16 ushort4
#define f32_decode plain_decode
typedef PASTE(Bits_, TYPE_a) Bits;

INLINE float4 pixel_or_zeros(global const void *at, bool is_inside) {
    Bits bits = is_inside ? *(global const Bits *)at : (Bits)0;
    return PASTE(TYPE_a, _decode)(4, bits);
}

INLINE float4 operand_of(float4 pixel, int input) {
    if (DEPTHWISE) return pixel;
    return input == 0 ? pixel.x : input == 1 ? pixel.y : input == 2 ? pixel.z : pixel.w;
}

KERNEL {
    UNPACK_PARAMETERS
    index item = GLOBAL_ID, strips = CEIL_DIV(out_width, STRIP);
    if (item >= items) return;
    index run = item % band;
    item /= band;
    int y = item % out_height;
    item /= out_height;
    int x = item % strips * STRIP;
    item /= strips;
    index filter = (item % bands * band + run) * 4, image = item / bands;
    index group = DEPTHWISE ? 0 : filter / columns, column = filter - group * columns;
    index group_width = DEPTHWISE ? 1 : channels;

    int first_x = x * STRIDE - left;
    a += image * a_1 + (DEPTHWISE ? filter : group * a_0);
    b += filter;
    float4 sums[STRIP];
    FOR_UNROLLED (int i = 0; i < STRIP; i++) sums[i] = 0;
#pragma unroll 1
    for (int tap_y = 0; tap_y < window_height; tap_y++) {
        int line = y * stride_y - top + tap_y * dilation_y;
        for (index channel = 0; channel < group_width; channel += INPUTS) {
            float4 pixels[SPAN];
            FOR_UNROLLED (int i = 0; i < SPAN; i++)
                pixels[i] = pixel_or_zeros(a + (line * a_2 + (first_x + i) * a_3 + channel),
                                           ((uint)line < height) & ((uint)(first_x + i) < width));
            FOR_UNROLLED (int tap_x = 0; tap_x < WINDOW_WIDTH; tap_x++)
                FOR_UNROLLED (int input = 0; input < INPUTS; input++) {
                    index k = (tap_y * WINDOW_WIDTH + tap_x) * group_width + channel + input;
                    float4 weights = LOAD(b, k * b_3, 1, 4);
                    FOR_UNROLLED (int i = 0; i < STRIP; i++)
                        sums[i] += operand_of(pixels[i * STRIDE + tap_x], input) * weights;
                }
        }
    }

    index row = (image * out_height + y) * out_width + x;
    FOR_UNROLLED (int i = 0; i < STRIP; i++) {
        if (x + i >= out_width) return;
#if COMPUTES_VECTORS
        compute(ARGUMENTS, group, row + i, column, 4, sums[i]);
#else
        FOR_UNROLLED (int j = 0; j < 4; j++)
            compute(ARGUMENTS, group, row + i, column + j, 1, ((float *)&sums[i])[j]);
#endif
    }
}
