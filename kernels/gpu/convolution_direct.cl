// A depthwise or narrowly grouped convolution. A work-item computes four channels of STRIP
// neighbouring pixels in each of LINES lines. Neighbouring work-items take a `band` of such runs of
// channels, and then the lines below. The filters b are [taps][channels of a group][all filters].

#define SPAN ((STRIP - 1) * STRIDE + WINDOW_WIDTH) // The pixels under a strip's windows.
#define INPUTS (DEPTHWISE ? 1 : 4)                 // The channels that a sum reads at a step.

// A pixel in the padding is loaded from the image's edge, so that no load waits behind a branch.
// Its bits are cleared before they are decoded, when they are fewest.
#define Bits_f32 uint4
#define Bits_f16 uint2
#define Bits_bf16 uint2
#define DECODE_f32 as_float4
#define DECODE_f16(bits) f16_decode(4, as_ushort4(bits))
#define DECODE_bf16(bits) bf16_decode(4, as_ushort4(bits))
typedef PASTE(Bits_, TYPE_a) Bits;

INLINE float4 operand_of(float4 pixel, int input) {
    if (DEPTHWISE) return pixel;
    return input == 0 ? pixel.x : input == 1 ? pixel.y : input == 2 ? pixel.z : pixel.w;
}

KERNEL {
    UNPACK_PARAMETERS
    index item = GLOBAL_ID, strips = CEIL_DIV(out_width, STRIP), down = CEIL_DIV(out_height, LINES);
    if (item >= items) return;
    index run = item % band;
    item /= band;
    int y = item % down * LINES;
    item /= down;
    int x = item % strips * STRIP;
    item /= strips;
    index filter = (item % bands * band + run) * 4, image = item / bands;
    index group = DEPTHWISE ? 0 : filter / columns, column = filter - group * columns;
    index group_width = DEPTHWISE ? 1 : channels;

    a += image * a_1 + (DEPTHWISE ? filter : group * a_0);
    b += filter;
    index offsets[SPAN];
    uint masks[SPAN];
    FOR_UNROLLED (int i = 0; i < SPAN; i++) {
        int pixel = x * STRIDE - left + i;
        offsets[i] = clamp(pixel, 0, (int)width - 1) * a_3;
        masks[i] = (uint)pixel < width ? ~0u : 0;
    }

    float4 sums[LINES][STRIP];
    FOR_UNROLLED (int i = 0; i < LINES * STRIP; i++) sums[i / STRIP][i % STRIP] = 0;
    for (index channel = 0; channel < group_width; channel += INPUTS) {
#pragma unroll 1
        for (int step = 0; step < window_height + (LINES - 1) * STRIDE; step++) {
            int line = y * stride_y - top + step * dilation_y;
            index start = clamp(line, 0, (int)height - 1) * a_2 + channel;
            uint mask = (uint)line < height ? ~0u : 0;
            float4 pixels[SPAN];
            FOR_UNROLLED (int i = 0; i < SPAN; i++) {
                Bits bits = *(global const Bits *)(a + (start + offsets[i]));
                pixels[i] = PASTE(DECODE_, TYPE_a)(bits & (mask & masks[i]));
            }
            FOR_UNROLLED (int n = 0; n < LINES; n++) {
                int tap_y = step - n * STRIDE;
                if (LINES > 1 && (uint)tap_y >= window_height) continue;
                FOR_UNROLLED (int tap_x = 0; tap_x < WINDOW_WIDTH; tap_x++)
                    FOR_UNROLLED (int input = 0; input < INPUTS; input++) {
                        index k = (tap_y * WINDOW_WIDTH + tap_x) * group_width + channel + input;
                        float4 weights = LOAD(b, k * b_3, 1, 4);
                        FOR_UNROLLED (int i = 0; i < STRIP; i++)
                            sums[n][i] += operand_of(pixels[i * STRIDE + tap_x], input) * weights;
                    }
            }
        }
    }

    FOR_UNROLLED (int n = 0; n < LINES; n++)
        FOR_UNROLLED (int i = 0; i < STRIP; i++) {
            index row = (image * out_height + y + n) * out_width + x + i;
            if (y + n >= out_height || x + i >= out_width) continue;
#if COMPUTES_VECTORS
            compute(ARGUMENTS, group, row, column, 4, sums[n][i]);
#else
            FOR_UNROLLED (int j = 0; j < 4; j++)
                compute(ARGUMENTS, group, row, column + j, 1, ((float *)&sums[n][i])[j]);
#endif
        }
}
