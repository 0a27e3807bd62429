// Times greedy generation in f16. Prints the tokens that follow the prompt, and then the seconds
// that each took, the first aside.
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/examples/generate/decoder.h"
#include "client/examples/search/util.h"

int main(int argc, char **argv) {
    if (argc < 4) errx(2, "usage: tokens MODEL_FOLDER COUNT PROMPT_ID...");
    long count = strtol(argv[2], NULL, 10);
    size_t length = (size_t)argc - 3;
    int64_t *prompt = checked(calloc(length, sizeof *prompt));
    for (size_t i = 0; i < length; i++) prompt[i] = strtol(argv[3 + i], NULL, 10);

    struct decoder *decoder = decoder_new(argv[1], CLD_PRECISION_F16);
    int64_t next = decoder_feed(decoder, prompt, length);
    decoder_prepare(decoder);
    double started = seconds_now();
    for (long step = 0; step < count; step++) {
        printf("%" PRId64 " ", next);
        next = decoder_feed(decoder, &next, 1);
    }
    printf("%" PRId64 "\n%.9f\n", next, (seconds_now() - started) / (double)count);
    decoder_free(decoder);
    free(prompt);
    return 0;
}
