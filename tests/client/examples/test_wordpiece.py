"""The search example's WordPiece tokenizer gives the ids of the `tokenizers` package."""

import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from support import find_program

SAMPLES = [
    "",
    " \t\r\n",
    "Hello, World! It's 3.14159, isn't it? $5 + ^_^ `a` |b| ~c <d=e>",
    "Crème brûlée, naïve façade, Ångström, Ærø, Straße, ẞ, İstanbul, Đặng Thái Sơn, Łódź",
    "Cre\u0300me bru\u0302le\u0301e, and a mark alone: \u0301",
    "ΟΔΥΣΣΕΥΣ, Ἀθῆναι; Достоевский, Ёлка, й",
    "北京欢迎你。東京タワーへようこそ、がぎぐ！ 안녕하세요 \uf900 \U00020000",
    "مَرْحَبًا بالعالم، שָׁלוֹם, नमस्ते दुनिया, สวัสดีครับ",
    "a\0b c\x07d e\u200bf g\u00adh \ufeffi j\ufffdk l\x0bm n\x0co p\x85q r\ue000s",
    "no\u00a0break thin\u2009space wide\u3000space line\u2028paragraph\u2029end",
    "“quotes” ‘and’ «more» — dashes – … ¿qué? § ¶ • © ™ € ½ ² ﬁ Ａ ≠ ≮",
    "😀 a😀b 👩‍👩‍👧 🇫🇷 ❤️",
    "[CLS] a[MASK]b [SEP][PAD] [UNK] [mask] [ MASK ] [MASK [[MASK]] [unused1] ##ing",
    "antidisestablishmentarianism pneumonoultramicroscopicsilicovolcanoconiosis xqzvk",
    *(letter * count for letter in ["a", "é", "я", "한"] for count in [33, 34, 99, 100, 101, 500]),
]


@pytest.fixture(scope="module")
def differences(minilm):
    """A function from texts to those among them on which the two tokenizers disagree."""
    folder = minilm.parents[1]
    judge = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    whole = {"add_special_tokens": False, "padding": None, "truncation": None}

    def compare(texts):
        command = [find_program("tokenize"), folder / "vocab.txt"]
        data = b"".join(text.encode() + b"\xff" for text in texts)
        lines = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
        return [
            text
            for text, line in zip(texts, lines.splitlines(), strict=True)
            if list(map(int, line.split())) != list(judge.encode(text, **whole).ids)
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
    parts = [*"".join(SAMPLES[:14]), "[MASK]", "[SEP]", "ing", "the", "##"]
    assert not differences(["".join(chance.choices(parts, k=30)) for _ in range(5000)])


def test_every_character(differences):
    """The two tokenizers' Unicode tables differ only in recently added marks and punctuation."""
    points = [*range(0xD800), *range(0xE000, 0x32000), *range(0xE0000, 0xE0200), sys.maxunicode]
    differing = [text[1] for text in differences([f"a{chr(p)}b {chr(p)}" for p in points])]
    recategorised = "\u1734\u1885\u1886"
    established = [c for c in differing if unicodedata.ucd_3_2_0.category(c) != "Cn"]
    assert set(established) <= set(recategorised)
    assert not [c for c in differing if unicodedata.category(c)[0] not in "MCP"]
    assert len(differing) < 600
