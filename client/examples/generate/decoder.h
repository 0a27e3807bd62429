// Predicts the next token of one growing text. The keys and values of the tokens so far stay on the
// device, and only the chosen token comes back. This is the part of the example that talks to cld.
#pragma once

#include "cld.h"

struct decoder;

// Connects, and loads the folder's model.onnx, whose sizes are in its config.json.
struct decoder *decoder_new(const char *folder, int32_t precision);
void decoder_free(struct decoder *decoder);

const cld_device *decoder_device(const struct decoder *decoder);
// How many more tokens the model has positions for.
size_t decoder_room(const struct decoder *decoder);
// Adds tokens to the text, and returns the token most likely to follow. `count` must be at most
// decoder_room.
int64_t decoder_feed(struct decoder *decoder, const int64_t *ids, size_t count);
// Once the text has begun, compiles all that feeding it one token at a time can need.
void decoder_prepare(struct decoder *decoder);
