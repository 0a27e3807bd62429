// The tokenizer of uncased BERT: clean the text, drop accents and case, split at blanks,
// punctuation and Chinese characters, and spell each word with the longest pieces of a vocabulary.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum special_token { TOKEN_PAD, TOKEN_UNKNOWN, TOKEN_START, TOKEN_END, TOKEN_MASK, SPECIAL_COUNT };

struct token {
    int32_t id;
    size_t offset; // The offset of the token's word in the text. The pieces of one word share it.
};

struct tokens {
    struct token *items; // The caller frees them.
    size_t count;
};

struct tokenizer;

// The vocabulary has a piece on each line.
struct tokenizer *tokenizer_new(const char *vocabulary_path);
void tokenizer_free(struct tokenizer *tokenizer);

int32_t tokenizer_special(const struct tokenizer *tokenizer, enum special_token token);
// Returns the text's tokens, without TOKEN_START and TOKEN_END around them. Bytes that are not
// UTF-8 are dropped.
struct tokens tokenize(const struct tokenizer *tokenizer, const char *text, size_t length);
