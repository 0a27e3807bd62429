// Makes text that a client chose safe to show on a terminal or in a log, in place.
#pragma once

#include <stdbool.h>

// Puts "?" for each control character, line break, change of writing direction, and byte that is
// not UTF-8. False if anything was replaced.
bool sanitize_line(char *text);
// As sanitize_line, but keeps line feeds and tabs.
void sanitize_lines(char *text);
