// Searches text files by meaning. Four processes embed the paragraphs through one daemon, which
// holds the model and its kernels once for all of them.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "embedder.h"
#include "gpus.h"
#include "team.h"
#include "util.h"

#define DEFAULT_FOLDER "/usr/share/common-licenses"
#define DEFAULT_QUESTION "How much may I charge for a copy?"

enum { MATCHES = 3, LINE_WIDTH = 88, LINES_PER_MATCH = 6, EXIT_USAGE = 2 };

static char *join(const char *folder, const char *name) {
    char *path;
    return checked(asprintf(&path, "%s/%s", folder, name) < 0 ? NULL : path);
}

// The bytes of the text that make its first line: whole words if possible, and whole characters.
static size_t first_line(const char *text) {
    size_t length = strnlen(text, LINE_WIDTH + 1);
    if (length <= LINE_WIDTH) return length;
    const char *space = memrchr(text, ' ', length);
    if (space) return (size_t)(space - text);
    while ((text[length] & 0xC0) == 0x80) length--;
    return length;
}

static void print_excerpt(const char *text) {
    for (int line = 1; *text && line <= LINES_PER_MATCH; line++) {
        size_t length = first_line(text);
        bool cut = line == LINES_PER_MATCH && text[length];
        printf("      %.*s%s\n", (int)length, text, cut ? " ..." : "");
        text += length + (text[length] == ' ');
    }
}

// Prints the best matches, and overwrites their scores.
static void print_matches(const struct corpus *corpus, float *scores) {
    for (size_t rank = 0; rank < MIN(MATCHES, corpus->passage_count); rank++) {
        size_t best = 0;
        for (size_t i = 1; i < corpus->passage_count; i++)
            if (scores[i] > scores[best]) best = i;
        printf("%.2f  %s\n", scores[best], corpus->passages[best].place);
        print_excerpt(corpus->passages[best].text);
        putchar('\n');
        scores[best] = -2; // Below any cosine.
    }
}

static void print_figures(const cld_device *device, const struct corpus *corpus,
                          const struct member *members) {
    double started = members[0].started, ended = members[0].ended;
    printf("Device:   %s (%s)\nClients: ", device->name, device->platform);
    for (int i = 0; i < TEAM_SIZE; i++) {
        printf("%s process %d did %zu", i ? "," : "", members[i].pid, members[i].passages);
        started = MIN(started, members[i].started);
        ended = MAX(ended, members[i].ended);
    }
    printf("\nSpeed:    %zu paragraphs in %.2f s, %.0f paragraphs per second\n",
           corpus->passage_count, ended - started,
           (double)corpus->passage_count / (ended - started));
}

static void search(const char *model_path, const struct corpus *corpus,
                   const struct passage *question) {
    struct embedder embedder = embedder_open(model_path);
    if (*cld_client_warning(embedder.client)) warnx("%s", cld_client_warning(embedder.client));
    warn_of_missing_gpu_driver(embedder.client);

    warnx("warming up; the first time, this compiles the model's kernels");
    cld_job *asked = embedder_run(&embedder, question, 1);
    // A second shape shows the daemon which sizes vary, so that it compiles for all of them.
    size_t batch = embedder_batch_size(corpus->passages, corpus->passage_count);
    cld_job_free(embedder_run(&embedder, corpus->passages, batch));

    warnx("embedding %zu paragraphs of %zu file%s in %d processes", corpus->passage_count,
          corpus->file_count, corpus->file_count == 1 ? "" : "s", TEAM_SIZE);
    struct outcome outcome = team_score(model_path, corpus, cld_job_output(asked, NULL)->data);
    printf("\nQuestion: %s\n\n", question->text);
    print_matches(corpus, outcome.scores);
    print_figures(cld_program_device(embedder.program), corpus, outcome.members);

    free(outcome.scores);
    cld_job_free(asked);
    embedder_close(&embedder);
}

static bool check_texts(const struct corpus *corpus, const char *folder,
                        const struct corpus *question) {
    if (question->passage_count == 0) warnx("the question has no words");
    else if (question->passage_count > 1)
        warnx("the question is longer than the model's %d tokens", LONGEST_PASSAGE);
    else if (corpus->passage_count == 0) warnx("there is no text in %s", folder);
    else return true;
    return false;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 4) {
        fputs("Usage: search MODEL_FOLDER [FOLDER [QUESTION]]\n", stderr);
        return EXIT_USAGE;
    }
    char *model_path = join(argv[1], "onnx/model.onnx");
    char *vocabulary_path = join(argv[1], "vocab.txt");
    const char *folder = argc > 2 ? argv[2] : DEFAULT_FOLDER;

    struct tokenizer *tokenizer = tokenizer_new(vocabulary_path);
    struct corpus question = corpus_of_text(tokenizer, argc > 3 ? argv[3] : DEFAULT_QUESTION);
    struct corpus corpus = corpus_read(tokenizer, folder);
    bool usable = check_texts(&corpus, folder, &question);
    if (usable) search(model_path, &corpus, question.passages);

    corpus_deinit(&corpus);
    corpus_deinit(&question);
    tokenizer_free(tokenizer);
    free(vocabulary_path);
    free(model_path);
    return usable ? EXIT_SUCCESS : EXIT_FAILURE;
}
