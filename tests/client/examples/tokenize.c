// Shows the search example's tokenizer to test_wordpiece.py. Reads texts that each end in the byte
// 0xFF, which UTF-8 never uses, and prints a line of token ids for each.
#include <stdio.h>
#include <stdlib.h>

#include "client/examples/search/tokenizer.h"

int main(int argc, char **argv) {
    if (argc != 2) return EXIT_FAILURE;
    struct tokenizer *tokenizer = tokenizer_new(argv[1]);
    char *text = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getdelim(&text, &capacity, 0xFF, stdin)) > 0;) {
        struct tokens tokens = tokenize(tokenizer, text, (size_t)length - 1);
        for (size_t i = 0; i < tokens.count; i++) printf("%d ", tokens.items[i].id);
        putchar('\n');
        free(tokens.items);
    }
    free(text);
    tokenizer_free(tokenizer);
    return EXIT_SUCCESS;
}
