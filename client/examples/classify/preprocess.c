#include "preprocess.h"

#include "folder.h"

// The daemon works out this arithmetic on shapes once for each size of photo.
static cld_value crop_to_square(cld_graph *graph, cld_value planes, float share) {
    cld_value sides = cld_gather(graph, CLD_OP(graph, "Shape", planes), CLD_I64S(graph, 1, 2), 0);
    cld_value shorter = cld_cast(graph, CLD_OP(graph, "ReduceMin", sides), CLD_F32);
    cld_value side = CLD_OP(graph, "Ceil", cld_mul(graph, shorter, cld_f32(graph, share)));
    cld_value square = CLD_OP(graph, "Expand", cld_cast(graph, side, CLD_I64), CLD_I64S(graph, 2));
    planes = CLD_OP(graph, "CenterCropPad", planes, square);
    cld_set_ints(graph, "axes", 2, (int64_t[]){1, 2});
    return planes;
}

// These attributes make Pillow's bicubic filter, which the model's own preprocessor uses.
static cld_value resize(cld_graph *graph, cld_value planes, int64_t size) {
    cld_value sizes = CLD_I64S(graph, CHANNELS, size, size);
    planes = CLD_OP(graph, "Resize", planes, CLD_NONE, CLD_NONE, sizes);
    cld_set_string(graph, "mode", "cubic");
    cld_set_float(graph, "cubic_coeff_a", -0.5);
    cld_set_int(graph, "antialias", 1);
    cld_set_int(graph, "exclude_outside", 1);
    return CLD_OP(graph, "Clip", planes, cld_f32(graph, 0), cld_f32(graph, 1));
}

static cJSON_bool is_colour(const cJSON *item) {
    for (int i = 0; i < CHANNELS; i++)
        if (!cJSON_IsNumber(cJSON_GetArrayItem(item, i))) return 0;
    return 1;
}

static cJSON_bool is_share(const cJSON *item) {
    return cJSON_IsNumber(item) && item->valuedouble > 0 && item->valuedouble <= 1;
}

static cld_value colour(cld_graph *graph, const struct settings *settings, const char *key) {
    const cJSON *list = settings_item(settings, key, is_colour);
    float values[CHANNELS];
    for (int i = 0; i < CHANNELS; i++) values[i] = (float)cJSON_GetArrayItem(list, i)->valuedouble;
    return cld_constant(graph, CLD_F32, CLD_SHAPE(1, CHANNELS, 1, 1), values);
}

cld_value preprocess(cld_graph *graph, cld_value pixels, const char *folder) {
    struct settings settings = settings_read(folder, "preprocessor_config.json");
    float share = (float)settings_item(&settings, "crop_pct", is_share)->valuedouble;

    // Cropping first means that no work goes into pixels that are then dropped.
    cld_value x = crop_to_square(graph, cld_transpose(graph, pixels, CLD_SHAPE(2, 0, 1)), share);
    x = cld_div(graph, cld_cast(graph, x, CLD_F32), cld_f32(graph, UINT8_MAX));
    x = resize(graph, x, settings_size(&settings, "size"));
    x = cld_sub(graph, x, colour(graph, &settings, "image_mean"));
    x = cld_div(graph, x, colour(graph, &settings, "image_std"));
    settings_deinit(&settings);
    return x;
}
