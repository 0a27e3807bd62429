#include "bpe.h"

#include <err.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "folder.h"
#include "search/util.h"
#include "words.h"

#define END_OF_TEXT "<|endoftext|>"

enum { BYTE_VALUES = 256, LETTER_LIMIT = 2 * BYTE_VALUES, LONGEST_CHARACTER = 4 };

struct merge {
    int64_t left, right, both;
    size_t rank;
};

struct bpe {
    struct settings vocabulary;
    struct hsearch_data index; // From a piece to its item of the vocabulary.
    const char **pieces;       // Indexed by token id.
    size_t piece_count;

    int64_t byte_ids[BYTE_VALUES], end_of_text;
    uint8_t letter_bytes[LETTER_LIMIT];

    struct merge *merges; // Sorted by pair.
    size_t merge_count;
};

// The vocabulary

static void read_pieces(struct bpe *bpe, const char *folder) {
    bpe->vocabulary = settings_read(folder, "vocab.json");
    bpe->piece_count = (size_t)cJSON_GetArraySize(bpe->vocabulary.root);
    bpe->pieces = checked(calloc(bpe->piece_count, sizeof *bpe->pieces));
    if (!hcreate_r(2 * bpe->piece_count, &bpe->index)) checked(NULL);
    for (cJSON *item = bpe->vocabulary.root->child; item; item = item->next) {
        size_t id = (size_t)item->valueint;
        if (!cJSON_IsNumber(item) || id >= bpe->piece_count || bpe->pieces[id])
            errx(EXIT_FAILURE, "%s gives \"%s\" a bad id", bpe->vocabulary.path, item->string);
        bpe->pieces[id] = item->string;
        ENTRY *entry;
        hsearch_r((ENTRY){item->string, item}, ENTER, &entry, &bpe->index);
    }
}

static int64_t id_of(struct bpe *bpe, const char *piece) {
    ENTRY *entry;
    if (!hsearch_r((ENTRY){.key = (char *)piece}, FIND, &entry, &bpe->index))
        errx(EXIT_FAILURE, "%s lacks \"%s\"", bpe->vocabulary.path, piece);
    return ((const cJSON *)entry->data)->valueint;
}

static bool is_visible_in_latin1(int byte) {
    enum { NO_BREAK_SPACE = 0xA0, SOFT_HYPHEN = 0xAD };
    return (byte > ' ' && byte <= '~') || (byte > NO_BREAK_SPACE && byte != SOFT_HYPHEN);
}

// The files spell each byte as a visible letter: its own, or else the next one past Latin-1.
static void find_bytes(struct bpe *bpe) {
    int32_t spare = BYTE_VALUES;
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        int32_t letter = is_visible_in_latin1(byte) ? byte : spare++;
        char piece[LONGEST_CHARACTER + 1] = "";
        utf8proc_encode_char(letter, (uint8_t *)piece);
        bpe->byte_ids[byte] = id_of(bpe, piece);
        bpe->letter_bytes[letter] = (uint8_t)byte;
    }
}

static int compare_pairs(const void *first, const void *second) {
    const struct merge *a = first, *b = second;
    return (int)(a->left != b->left ? a->left - b->left : a->right - b->right);
}

// Each line but the heading is two pieces with a space between them.
static void read_merges(struct bpe *bpe, const char *folder) {
    char *text = folder_text(folder, "merges.txt");
    for (char *rest = text, *line; (line = strsep(&rest, "\r\n"));) {
        if (!*line || strstr(line, "#version") == line) continue;
        char *right = line, *left = strsep(&right, " ");
        if (!right) errx(EXIT_FAILURE, "\"%s\" in %s/merges.txt is no pair", line, folder);
        struct merge merge = {id_of(bpe, left), id_of(bpe, right), .rank = bpe->merge_count};
        memmove(right - 1, right, strlen(right) + 1);
        merge.both = id_of(bpe, line);
        APPEND(bpe->merges, bpe->merge_count, merge);
    }
    free(text);
    if (!bpe->merges) errx(EXIT_FAILURE, "%s/merges.txt has no pairs", folder);
    qsort(bpe->merges, bpe->merge_count, sizeof *bpe->merges, compare_pairs);
}

struct bpe *bpe_new(const char *folder) {
    struct bpe *bpe = checked(calloc(1, sizeof *bpe));
    read_pieces(bpe, folder);
    find_bytes(bpe);
    read_merges(bpe, folder);
    bpe->end_of_text = id_of(bpe, END_OF_TEXT);
    return bpe;
}

void bpe_free(struct bpe *bpe) {
    if (!bpe) return;
    hdestroy_r(&bpe->index);
    settings_deinit(&bpe->vocabulary);
    free(bpe->pieces);
    free(bpe->merges);
    free(bpe);
}

int64_t bpe_end_of_text(const struct bpe *bpe) { return bpe->end_of_text; }

// Text to tokens

static const struct merge *earliest_merge(const struct bpe *bpe, struct ids word) {
    const struct merge *earliest = NULL;
    for (size_t i = 1; i < word.count; i++) {
        struct merge pair = {word.items[i - 1], word.items[i]};
        const struct merge *merge =
            bsearch(&pair, bpe->merges, bpe->merge_count, sizeof pair, compare_pairs);
        if (merge && (!earliest || merge->rank < earliest->rank)) earliest = merge;
    }
    return earliest;
}

static void apply_merge(const struct merge *merge, struct ids *word) {
    int64_t *ids = word->items;
    size_t kept = 0;
    for (size_t i = 0; i < word->count; i++) {
        bool merges = i + 1 < word->count && ids[i] == merge->left && ids[i + 1] == merge->right;
        ids[kept++] = merges ? merge->both : ids[i];
        i += merges;
    }
    word->count = kept;
}

static void encode_words(const struct bpe *bpe, const char *text, const char *end,
                         struct ids *ids) {
    while (text < end) {
        struct ids word = {ids->items + ids->count};
        for (const char *stop = word_end(text, end); text < stop; text++)
            word.items[word.count++] = bpe->byte_ids[(uint8_t)*text];
        for (const struct merge *merge; (merge = earliest_merge(bpe, word));)
            apply_merge(merge, &word);
        ids->count += word.count;
    }
}

struct ids bpe_encode(const struct bpe *bpe, const char *text, size_t length) {
    // No token is shorter than a byte.
    struct ids ids = {checked(calloc(length + 1, sizeof *ids.items))};
    const char *end = text + length;
    size_t mark_size = strlen(END_OF_TEXT);
    for (const char *mark; (mark = memmem(text, (size_t)(end - text), END_OF_TEXT, mark_size));) {
        encode_words(bpe, text, mark, &ids);
        ids.items[ids.count++] = bpe->end_of_text;
        text = mark + mark_size;
    }
    encode_words(bpe, text, end, &ids);
    return ids;
}

// Tokens to text

void bpe_write(const struct bpe *bpe, int64_t id, FILE *file) {
    if ((size_t)id >= bpe->piece_count)
        errx(EXIT_FAILURE, "%s has no token %" PRId64, bpe->vocabulary.path, id);
    for (const char *piece = bpe->pieces[id]; *piece;) {
        int32_t letter;
        ssize_t size = utf8proc_iterate((const uint8_t *)piece, -1, &letter);
        if (size < 0 || letter >= LETTER_LIMIT)
            errx(EXIT_FAILURE, "\"%s\" in %s spells no bytes", piece, bpe->vocabulary.path);
        putc(bpe->letter_bytes[letter], file);
        piece += size;
    }
}
