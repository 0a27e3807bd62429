// A depthwise or narrowly grouped convolution. A work-item computes four channels of STRIP
// neighbouring pixels, and loads AHEAD lines of their windows at once. Neighbouring work-items take
// a `band` of such runs of channels, and then the lines below. The filters b are [taps][channels of
// a group][all filters].
#ifndef ISSUE_LOADS
#define ISSUE_LOADS
#endif

#define SPAN ((STRIP - 1) * STRIDE + WINDOW_WIDTH) // The pixels under a strip's windows.
#define INPUTS (DEPTHWISE ? 1 : 4)                 // The channels that a sum reads at a step.
#define TAPS (WINDOW_WIDTH * INPUTS)               // The weights of a line at a step.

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
    index item = GLOBAL_ID, strips = CEIL_DIV(out_width, STRIP);
    if (item >= items) return;
    index run = item % band;
    item /= band;
    int y = item % out_height;
    item /= out_height;
    // The last strip overlaps the one before it, so that no store needs a branch.
    int x = min(item % strips * STRIP, out_width - STRIP);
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

#define LINE_OF(tap_y) (int)(y * stride_y - top + (tap_y)*dilation_y)
    float4 sums[STRIP];
    FOR_UNROLLED (int i = 0; i < STRIP; i++) sums[i] = 0;
    for (index channel = 0; channel < group_width; channel += INPUTS) {
#pragma unroll 1
        for (int first = 0; first < window_height; first += AHEAD) {
            Bits bits[AHEAD][SPAN];
            float4 weights[AHEAD][TAPS];
            FOR_UNROLLED (int n = 0; n < AHEAD; n++) {
                int tap_y = min(first + n, (int)window_height - 1);
                index start = clamp(LINE_OF(tap_y), 0, (int)height - 1) * a_2 + channel;
                FOR_UNROLLED (int i = 0; i < SPAN; i++)
                    bits[n][i] = *(global const Bits *)(a + (start + offsets[i]));
                FOR_UNROLLED (int tap = 0; tap < TAPS; tap++) {
                    index k = (tap_y * WINDOW_WIDTH + tap / INPUTS) * group_width + channel;
                    weights[n][tap] = LOAD(b, (k + tap % INPUTS) * b_3, 1, 4);
                }
            }
            ISSUE_LOADS;
            FOR_UNROLLED (int n = 0; n < AHEAD; n++) {
                uint mask = (uint)LINE_OF(first + n) < height ? ~0u : 0;
                float4 pixels[SPAN];
                FOR_UNROLLED (int i = 0; i < SPAN; i++)
                    pixels[i] = PASTE(DECODE_, TYPE_a)(bits[n][i] & (mask & masks[i]));
                if (AHEAD > 1 && (uint)(first + n) >= window_height) continue;
                FOR_UNROLLED (int tap = 0; tap < TAPS; tap++)
                    FOR_UNROLLED (int i = 0; i < STRIP; i++)
                        sums[i] += operand_of(pixels[i * STRIDE + tap / INPUTS], tap % INPUTS) *
                                   weights[n][tap];
            }
        }
    }

    FOR_UNROLLED (int i = 0; i < STRIP; i++) {
        index row = (image * out_height + y) * out_width + x + i;
#if COMPUTES_VECTORS
        compute(ARGUMENTS, group, row, column, 4, sums[i]);
#else
        FOR_UNROLLED (int j = 0; j < 4; j++)
            compute(ARGUMENTS, group, row, column + j, 1, ((float *)&sums[i])[j]);
#endif
    }
}
