// DequantizeBlocks, by which a client gives weights as the bytes that a GGUF file holds.
#include <inttypes.h>

#include "daemon/compiler/ir/blocks.h"
#include "daemon/compiler/onnx/operator.h"

#define FORMAT_NAMES "F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K"

// In the order of their names.
static const struct block_format formats[] = {
    {16, 1, CLD_F16, .gguf_bytes = 2},
    {16, 1, CLD_BF16, .gguf_bytes = 2},
    {8, 32, CLD_F16, .zero_point = 128, .gguf_bytes = 34},
    {4, 32, CLD_F16, .zero_point = 8, .gguf_bytes = 18},
    {4, 32, CLD_F16, .has_offsets = true, .gguf_bytes = 20},
    {5, 32, CLD_F16, .zero_point = 16, .gguf_bytes = 22},
    {5, 32, CLD_F16, .has_offsets = true, .gguf_bytes = 24},
    {4, 256, CLD_F16, .has_offsets = true, .sub_blocks = 1, .gguf_bytes = 144},
    {5, 256, CLD_F16, .has_offsets = true, .sub_blocks = 1, .gguf_bytes = 176},
    {6, 256, CLD_F16, .zero_point = 32, .sub_blocks = 2, .gguf_bytes = 210},
};

static tensor lower_dequantize_blocks(struct operator_call *call) {
    if (!has_attribute(call, "format"))
        graph_refute(call->graph, "attribute \"format\" is missing");
    const struct block_format *format = &formats[choice_attribute(call, "format", FORMAT_NAMES)];
    tensor bytes = ranked_input(call, 0, 2);
    if (bytes->type != CLD_U8)
        graph_refute(call->graph, "the blocks are %s, not u8", type_name(bytes->type));
    if (size_of(bytes, 1) % format->gguf_bytes)
        refuse(call, "a row of %" PRId64 " bytes is not whole blocks of %s, which take %d each",
               size_of(bytes, 1), string_attribute(call, "format", NULL), format->gguf_bytes);
    return gguf_matrix(bytes, format, type_attribute(call, "to", CLD_F32));
}

OPERATOR_FAMILY(gguf) = {
    {"DequantizeBlocks", lower_dequantize_blocks, 1, 1, 1, "format to", .domain = OWN_DOMAIN},
    {0},
};
