#include "tokenizer.h"

#include <ctype.h>
#include <err.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "util.h"

enum { LONGEST_WORD = 100, LONGEST_CHARACTER = 4, LONGEST_DECOMPOSITION = 4, NO_PIECE = -1 };

#define CONTINUATION "##"

static const char *const special_names[SPECIAL_COUNT] = {
    [TOKEN_PAD] = "[PAD]", [TOKEN_UNKNOWN] = "[UNK]", [TOKEN_START] = "[CLS]",
    [TOKEN_END] = "[SEP]", [TOKEN_MASK] = "[MASK]",
};

struct tokenizer {
    char **pieces;
    size_t piece_count;
    struct hsearch_data index; // From a piece to its place in `pieces`.
    int32_t specials[SPECIAL_COUNT];
};

struct scan {
    const struct tokenizer *tokenizer;
    struct tokens tokens;
    size_t offset; // The offset of the current character in the text.

    char word[LONGEST_WORD * LONGEST_CHARACTER];
    size_t ends[LONGEST_WORD + 1]; // ends[n] is the size of the word's first n characters.
    size_t word_length, word_offset;
};

// The vocabulary

static int32_t find_piece(const struct tokenizer *tokenizer, const char *piece) {
    ENTRY *entry;
    struct hsearch_data index = tokenizer->index;
    if (!hsearch_r((ENTRY){.key = (char *)piece}, FIND, &entry, &index)) return NO_PIECE;
    return (int32_t)((char **)entry->data - tokenizer->pieces);
}

static void read_pieces(struct tokenizer *tokenizer, const char *path) {
    FILE *file = fopen(path, "re");
    if (!file) err(EXIT_FAILURE, "cannot read %s", path);
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 0;)
        APPEND(tokenizer->pieces, tokenizer->piece_count,
               checked(strndup(line, strcspn(line, "\r\n"))));
    free(line);
    fclose(file);
}

struct tokenizer *tokenizer_new(const char *vocabulary_path) {
    struct tokenizer *tokenizer = checked(calloc(1, sizeof *tokenizer));
    read_pieces(tokenizer, vocabulary_path);
    if (!hcreate_r(2 * tokenizer->piece_count, &tokenizer->index)) checked(NULL);
    for (size_t i = 0; i < tokenizer->piece_count; i++) {
        ENTRY *entry;
        hsearch_r((ENTRY){tokenizer->pieces[i], &tokenizer->pieces[i]}, ENTER, &entry,
                  &tokenizer->index);
    }
    for (int i = 0; i < SPECIAL_COUNT; i++) {
        tokenizer->specials[i] = find_piece(tokenizer, special_names[i]);
        if (tokenizer->specials[i] == NO_PIECE)
            errx(EXIT_FAILURE, "%s is no BERT vocabulary: it lacks %s", vocabulary_path,
                 special_names[i]);
    }
    return tokenizer;
}

void tokenizer_free(struct tokenizer *tokenizer) {
    if (!tokenizer) return;
    hdestroy_r(&tokenizer->index);
    for (size_t i = 0; i < tokenizer->piece_count; i++) free(tokenizer->pieces[i]);
    free(tokenizer->pieces);
    free(tokenizer);
}

int32_t tokenizer_special(const struct tokenizer *tokenizer, enum special_token token) {
    return tokenizer->specials[token];
}

// Words to pieces

static void emit(struct scan *scan, int32_t id, size_t offset) {
    APPEND(scan->tokens.items, scan->tokens.count, (struct token){id, offset});
}

// Emits the longest piece that starts at this character, and returns its end. 0 if there is none.
static size_t emit_longest_piece(struct scan *scan, size_t start) {
    char piece[sizeof CONTINUATION + sizeof scan->word];
    char *letters = start ? stpcpy(piece, CONTINUATION) : piece;
    size_t first = scan->ends[start];
    memcpy(letters, scan->word + first, scan->ends[scan->word_length] - first);
    for (size_t end = scan->word_length; end > start; end--) {
        letters[scan->ends[end] - first] = '\0';
        int32_t id = find_piece(scan->tokenizer, piece);
        if (id == NO_PIECE) continue;
        emit(scan, id, scan->word_offset);
        return end;
    }
    return 0;
}

static void end_word(struct scan *scan) {
    size_t count_before = scan->tokens.count;
    bool known = scan->word_length <= LONGEST_WORD;
    for (size_t start = 0; known && start < scan->word_length;) {
        start = emit_longest_piece(scan, start);
        known = start > 0;
    }
    if (!known) {
        scan->tokens.count = count_before;
        emit(scan, scan->tokenizer->specials[TOKEN_UNKNOWN], scan->word_offset);
    }
    scan->word_length = 0;
}

static void extend_word(struct scan *scan, int32_t point) {
    size_t length = scan->word_length++;
    if (length == 0) scan->word_offset = scan->offset;
    if (length >= LONGEST_WORD) return;
    size_t end = scan->ends[length];
    scan->ends[length + 1] = end + (size_t)utf8proc_encode_char(point, (uint8_t *)scan->word + end);
}

// Characters to words

static bool in_categories(int32_t point, utf8proc_category_t first, utf8proc_category_t last) {
    utf8proc_category_t category = utf8proc_category(point);
    return category >= first && category <= last;
}

static bool is_blank(int32_t point) {
    return point == '\t' || point == '\n' || point == '\r' ||
           in_categories(point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

static bool is_ignored(int32_t point) {
    return point == 0xFFFD || in_categories(point, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

// BERT counts all of ASCII's symbols as punctuation, even $ and ^.
static bool is_punctuation(int32_t point) {
    return point < 0x80 ? ispunct(point)
                        : in_categories(point, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

static bool is_chinese(int32_t point) {
    static const int32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                        {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                        {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        if (point >= blocks[i][0] && point <= blocks[i][1]) return true;
    return false;
}

static void take_character(struct scan *scan, int32_t point) {
    if (is_blank(point)) end_word(scan);
    if (is_blank(point) || is_ignored(point)) return;

    int32_t parts[LONGEST_DECOMPOSITION];
    ssize_t count =
        utf8proc_decompose_char(point, parts, LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    for (ssize_t i = 0; i < count && i < LONGEST_DECOMPOSITION; i++) {
        if (utf8proc_category(parts[i]) == UTF8PROC_CATEGORY_MN) continue;
        bool stands_alone = is_punctuation(parts[i]) || is_chinese(parts[i]);
        if (stands_alone) end_word(scan);
        extend_word(scan, utf8proc_tolower(parts[i]));
        if (stands_alone) end_word(scan);
    }
}

// Special tokens can be typed, in capitals only. Returns the bytes taken.
static size_t take_special(struct scan *scan, const char *text, size_t length) {
    for (int i = 0; *text == '[' && i < SPECIAL_COUNT; i++) {
        size_t size = strlen(special_names[i]);
        if (size > length || memcmp(text, special_names[i], size) != 0) continue;
        end_word(scan);
        emit(scan, scan->tokenizer->specials[i], scan->offset);
        return size;
    }
    return 0;
}

static size_t take_text(struct scan *scan, const char *text, size_t length) {
    int32_t point;
    ssize_t size = utf8proc_iterate((const uint8_t *)text, (ssize_t)length, &point);
    if (size < 0) return 1;
    take_character(scan, point);
    return (size_t)size;
}

struct tokens tokenize(const struct tokenizer *tokenizer, const char *text, size_t length) {
    struct scan scan = {.tokenizer = tokenizer};
    while (scan.offset < length) {
        size_t size = take_special(&scan, text + scan.offset, length - scan.offset);
        scan.offset += size ? size : take_text(&scan, text + scan.offset, length - scan.offset);
    }
    end_word(&scan);
    return scan.tokens;
}
