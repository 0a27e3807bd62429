"""The generate example's tokenizer gives the ids of the `tokenizers` package."""

import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from support import find_program
from support.models import fetch_gpt2_vocabulary
from tools.models.judge import Vocabulary

SAMPLES = [
    "",
    " ",
    "Hello, World! It's 3.14159, isn't it? WE'LL see; they've 'd ''s 're'm '",
    "  two  spaces,\ttabs\t\t and \n\n lines \r\n at the end  ",
    "no\u00a0break \u2009thin\u3000\u3000wide\u2028line \x85next \x0b\x0c \x1c\x1f \u200b",
    "Crème brûle\u0301e, Straße, ΟΔΥΣΣΕΥΣ, Достоевский, 北京欢迎你。안녕하세요",
    "مَرْحَبًا بالعالم، שָׁלוֹם, नमस्ते दुनिया, ½ ² Ⅷ ٣4x5",
    "😀 a😀b 👩‍👩‍👧 🇫🇷 ❤️ a\0b \x07\x7f\u00ad\ufffd",
    "<|endoftext|>a <|endoftext|> b<|endoftext|><|endoftext|>'s <|endoftext| <|ENDOFTEXT|>",
    *(letter * count for letter in "a0-= \né" for count in [2, 3, 7, 64, 1001]),
]


@pytest.fixture(scope="module")
def differences():
    """A function from texts to those among them on which the two tokenizers disagree."""
    folder = fetch_gpt2_vocabulary()
    judge = Vocabulary(folder)

    def compare(texts):
        command = [find_program("encode"), folder]
        data = b"".join(text.encode() + b"\xff" for text in texts)
        lines = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
        return [
            text
            for text, line in zip(texts, lines.splitlines(), strict=True)
            if list(map(int, line.split())) != judge.encode(text)
        ]

    return compare


def test_samples(differences):
    assert not differences(SAMPLES)


def test_real_documents(differences):
    assert not differences(
        [path.read_text() for path in Path("/usr/share/common-licenses").iterdir()]
    )


def test_random_mixtures(differences):
    chance = random.Random(1)
    parts = [*"".join(SAMPLES[:9]), "<|endoftext|>", "'s", "'ll", "ing", " the"]
    assert not differences(["".join(chance.choices(parts, k=30)) for _ in range(5000)])


def test_every_assigned_character(differences):
    """`'s` is a token only at the start of a word, so it reveals the previous character's class."""
    everything = map(chr, range(sys.maxunicode + 1))
    assigned = [c for c in everything if unicodedata.category(c) not in ("Cn", "Co", "Cs")]
    assert not differences([f"a{c}'s 1{c}1 {c}" for c in assigned])
