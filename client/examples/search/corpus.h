// The texts to search, as passages: paragraphs, cut further where they are too long for the model.
#pragma once

#include "tokenizer.h"

// In tokens. The model was trained on passages up to this length, and takes at most 512.
enum { LONGEST_PASSAGE = 256 };

struct passage {
    char *place; // "notes/a.txt:12"
    char *text;
    int32_t *ids; // From TOKEN_START to TOKEN_END.
    size_t id_count;
    size_t serial; // The passage's place in the order of reading.
};

struct corpus {
    struct passage *passages; // Longest first, and without duplicates.
    size_t passage_count, file_count;
};

// Reads a file, or all files under a folder except hidden ones. Warns of files that it cannot use.
struct corpus corpus_read(const struct tokenizer *tokenizer, const char *path);
// A corpus of one text, whatever its lines.
struct corpus corpus_of_text(const struct tokenizer *tokenizer, const char *text);
void corpus_deinit(struct corpus *corpus);
