// The tokenizer of GPT-2, a byte-level byte pair encoding: each word starts as one token per byte,
// and neighbours are merged in the order that training found.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

struct ids {
    int64_t *items; // The caller frees them.
    size_t count;
};

struct bpe;

// Reads the folder's vocab.json and merges.txt.
struct bpe *bpe_new(const char *folder);
void bpe_free(struct bpe *bpe);

// The token between two documents. It can be typed, as <|endoftext|>.
int64_t bpe_end_of_text(const struct bpe *bpe);
struct ids bpe_encode(const struct bpe *bpe, const char *text, size_t length);
// Writes a token's bytes, which may be only a part of a character.
void bpe_write(const struct bpe *bpe, int64_t id, FILE *file);
