// Continues a text with GPT-2, always by the likeliest token.
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "bpe.h"
#include "decoder.h"
#include "search/util.h"

#define DEFAULT_PROMPT "The old lighthouse keeper opened the door and"

enum { DEFAULT_TOKENS = 50, EXIT_USAGE = 2 };

static void generate(struct decoder *decoder, const struct bpe *bpe, struct ids prompt,
                     long limit) {
    int64_t next = decoder_feed(decoder, prompt.items, prompt.count);
    decoder_prepare(decoder);

    double started = seconds_now();
    long steps = 0;
    while (next != bpe_end_of_text(bpe)) {
        bpe_write(bpe, next, stdout);
        if (steps + 1 == limit || decoder_room(decoder) == 0) break;
        next = decoder_feed(decoder, &next, 1);
        steps++;
    }
    putchar('\n');
    if (steps > 0)
        warnx("%ld tokens, %.1f tokens per second, on %s", steps + 1,
              (double)steps / (seconds_now() - started), decoder_device(decoder)->name);
}

// 0 if the text is no number.
static long parse_count(const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    return *end ? 0 : count;
}

int main(int argc, char **argv) {
    long limit = argc > 3 ? parse_count(argv[3]) : DEFAULT_TOKENS;
    if (argc < 2 || argc > 4 || limit < 1) {
        fputs("Usage: generate MODEL_FOLDER [PROMPT [TOKENS]]\n", stderr);
        return EXIT_USAGE;
    }
    setbuf(stdout, NULL); // Each token is shown as it comes.
    const char *text = argc > 2 ? argv[2] : DEFAULT_PROMPT;
    struct bpe *bpe = bpe_new(argv[1]);
    struct ids prompt = bpe_encode(bpe, text, strlen(text));
    // With an empty prompt, the model starts a new document.
    int64_t boundary = bpe_end_of_text(bpe);
    struct ids start = prompt.count ? prompt : (struct ids){&boundary, 1};

    struct decoder *decoder = decoder_new(argv[1], CLD_PRECISION_EXACT);
    bool fits = start.count <= decoder_room(decoder);
    if (fits) {
        warnx("starting; the first time, this compiles the model's kernels");
        fputs(text, stdout);
        generate(decoder, bpe, start, limit);
    } else {
        warnx("the prompt has %zu tokens, and the model takes %zu", start.count,
              decoder_room(decoder));
    }

    decoder_free(decoder);
    free(prompt.items);
    bpe_free(bpe);
    return fits ? EXIT_SUCCESS : EXIT_FAILURE;
}
