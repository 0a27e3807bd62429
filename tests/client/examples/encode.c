// Shows the generate example's tokenizer to test_bpe.py. Reads texts that each end in the byte
// 0xFF, which UTF-8 never uses, and prints a line of token ids for each.
#include <stdlib.h>

#include "client/examples/generate/bpe.h"

int main(int argc, char **argv) {
    if (argc != 2) return EXIT_FAILURE;
    struct bpe *bpe = bpe_new(argv[1]);
    char *text = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getdelim(&text, &capacity, 0xFF, stdin)) > 0;) {
        struct ids ids = bpe_encode(bpe, text, (size_t)length - 1);
        for (size_t i = 0; i < ids.count; i++) printf("%ld ", (long)ids.items[i]);
        putchar('\n');
        free(ids.items);
    }
    free(text);
    bpe_free(bpe);
    return EXIT_SUCCESS;
}
