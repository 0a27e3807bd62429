#include "corpus.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "util.h"

enum { ROOM = LONGEST_PASSAGE - 2, SKIPS_TO_NAME = 5 };

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

struct reader {
    const struct tokenizer *tokenizer;
    struct corpus corpus;
    size_t skipped;

    const char *name;    // The name of the file that is being read.
    const char *counted; // The place up to which the file's lines are counted.
    size_t line;         // The number of the line at `counted`.
};

// Passages

// Lines end in LF, CRLF or CR.
static bool ends_line(const char *at) { return *at == '\n' || (*at == '\r' && at[1] != '\n'); }

static size_t line_at(struct reader *reader, const char *at) {
    for (; reader->counted < at; reader->counted++) reader->line += ends_line(reader->counted);
    return reader->line;
}

static void add_passage(struct reader *reader, const char *start, const char *end,
                        const struct token *tokens, size_t count) {
    struct passage passage = {
        .text = printable(start, (size_t)(end - start)),
        .ids = checked(calloc(count + 2, sizeof *passage.ids)),
        .id_count = count + 2,
        .serial = reader->corpus.passage_count,
    };
    if (asprintf(&passage.place, "%s:%zu", reader->name, line_at(reader, start)) < 0) checked(NULL);
    passage.ids[0] = tokenizer_special(reader->tokenizer, TOKEN_START);
    for (size_t i = 0; i < count; i++) passage.ids[i + 1] = tokens[i].id;
    passage.ids[count + 1] = tokenizer_special(reader->tokenizer, TOKEN_END);
    APPEND(reader->corpus.passages, reader->corpus.passage_count, passage);
}

// How many of the tokens go in the next passage: an even share, ending with a whole word.
static size_t next_share(const struct token *tokens, size_t count) {
    if (count <= ROOM) return count;
    size_t share = howmany(count, howmany(count, ROOM));
    while (share > 1 && tokens[share].offset == tokens[share - 1].offset) share--;
    return share;
}

static void add_paragraph(struct reader *reader, const char *start, const char *end) {
    struct tokens tokens = tokenize(reader->tokenizer, start, (size_t)(end - start));
    for (size_t first = 0, next; first < tokens.count; first = next) {
        next = first + next_share(tokens.items + first, tokens.count - first);
        add_passage(reader, start + tokens.items[first].offset,
                    next < tokens.count ? start + tokens.items[next].offset : end,
                    tokens.items + first, next - first);
    }
    free(tokens.items);
}

// Blank lines separate paragraphs.
static void add_paragraphs(struct reader *reader, const char *text) {
    const char *start = text, *at = text;
    for (bool blank = true; *at; at++) {
        if (ends_line(at) && blank) {
            add_paragraph(reader, start, at);
            start = at;
        }
        blank = ends_line(at) || (blank && isspace((unsigned char)*at));
    }
    add_paragraph(reader, start, at);
}

static void passage_deinit(struct passage *passage) {
    free(passage->place);
    free(passage->text);
    free(passage->ids);
}

static int compare_ids(const struct passage *a, const struct passage *b) {
    if (a->id_count != b->id_count) return a->id_count > b->id_count ? -1 : 1;
    return memcmp(a->ids, b->ids, a->id_count * sizeof *a->ids);
}

static int longest_first(const void *left, const void *right) {
    const struct passage *a = left, *b = right;
    int order = compare_ids(a, b);
    return order ? order : (a->serial > b->serial) - (a->serial < b->serial);
}

// Sorted by length, neighbouring passages batch with little padding. Without repeats, boilerplate
// cannot fill the list of matches.
static void sort_and_drop_repeats(struct corpus *corpus) {
    if (corpus->passage_count == 0) return;
    struct passage *passages = corpus->passages;
    qsort(passages, corpus->passage_count, sizeof *passages, longest_first);
    size_t kept = 1;
    for (size_t i = 1; i < corpus->passage_count; i++)
        if (compare_ids(&passages[i], &passages[kept - 1]) == 0) passage_deinit(&passages[i]);
        else passages[kept++] = passages[i];
    corpus->passage_count = kept;
}

// Files

static void skip(struct reader *reader, const char *reason) {
    if (reader->skipped++ < SKIPS_TO_NAME) warnx("skipping %s: %s", reader->name, reason);
}

static void add_file(struct reader *reader, const char *path) {
    FILE *file = fopen(path, "re");
    if (!file) {
        skip(reader, strerror(errno));
        return;
    }
    // Text has no zero byte, so this reads the whole of a text and little of anything else.
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = getdelim(&text, &capacity, '\0', file);
    if (length < 0 && !feof(file)) {
        skip(reader, strerror(errno));
    } else if (length > 0 && (text[length - 1] == '\0' || !is_utf8(text, (size_t)length))) {
        skip(reader, "it is not UTF-8 text");
    } else if (length > 0) {
        size_t mark = strlen(BYTE_ORDER_MARK);
        reader->counted = strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? text + mark : text;
        reader->line = 1;
        reader->corpus.file_count++;
        add_paragraphs(reader, reader->counted);
    }
    free(text);
    fclose(file);
}

// Links to files are followed. Links to folders are not, since they can lead anywhere.
static void visit(struct reader *reader, const FTSENT *entry, size_t root_length) {
    const char *path = entry->fts_path;
    const char *relative = entry->fts_level ? path + root_length : path;
    if (entry->fts_level) relative += strspn(relative, "/");
    char *name = printable(relative, strlen(relative));
    reader->name = name;
    struct stat target;
    if (entry->fts_info == FTS_DNR) skip(reader, strerror(entry->fts_errno));
    else if (stat(path, &target) < 0) skip(reader, strerror(errno));
    else if (S_ISREG(target.st_mode)) add_file(reader, path);
    free(name);
}

// Links go last, so that a text is known by its own name.
static int visiting_order(const FTSENT **a, const FTSENT **b) {
    int order = ((*a)->fts_info == FTS_SL) - ((*b)->fts_info == FTS_SL);
    return order ? order : strcmp((*a)->fts_name, (*b)->fts_name);
}

struct corpus corpus_read(const struct tokenizer *tokenizer, const char *path) {
    struct reader reader = {.tokenizer = tokenizer};
    struct stat root;
    char *roots[] = {(char *)path, NULL};
    FTS *tree = NULL;
    if (stat(path, &root) == 0)
        tree = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, visiting_order);
    if (!tree) err(EXIT_FAILURE, "cannot read %s", path);
    for (FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_level && entry->fts_name[0] == '.') fts_set(tree, entry, FTS_SKIP);
        else visit(&reader, entry, strlen(path));
    fts_close(tree);

    if (reader.skipped > SKIPS_TO_NAME) warnx("skipped %zu more", reader.skipped - SKIPS_TO_NAME);
    sort_and_drop_repeats(&reader.corpus);
    return reader.corpus;
}

struct corpus corpus_of_text(const struct tokenizer *tokenizer, const char *text) {
    struct reader reader = {.tokenizer = tokenizer, .name = "", .counted = text, .line = 1};
    add_paragraph(&reader, text, text + strlen(text));
    return reader.corpus;
}

void corpus_deinit(struct corpus *corpus) {
    for (size_t i = 0; i < corpus->passage_count; i++) passage_deinit(&corpus->passages[i]);
    free(corpus->passages);
}
