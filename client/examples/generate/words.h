// Cuts text into the words that GPT-2 spells one by one. They are the matches of
//
//     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
#pragma once

// The end of the first word of some text that is not empty. Bytes that are not UTF-8 count as
// symbols.
const char *word_end(const char *text, const char *end);
