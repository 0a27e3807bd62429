#pragma once

#include "cld_train.h"

enum { SIDE = 28, CLASSES = 10 };
#define DROPOUT 0.25

// From f32 images [batch, 1, SIDE, SIDE] to scores [batch, CLASSES].
cld_value fashion_scores(cld_net *net, cld_value images, double dropout);
