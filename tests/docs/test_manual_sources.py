"""The files, folders, functions, passes and templates that the manual names exist."""

import re
from functools import cache

import pytest
from manual import PAGES, name_of

from support import ROOT

FOLDERS = ("client", "cmake", "daemon", "docs", "kernels", "packaging", "proto")
FOLDERS += ("requirements", "scripts", "systemd", "tests")
SOURCE = re.compile(r"[\w/]*[a-z0-9]\.(c|h|cl|py|proto|md|sh)")
FROM_ROOT = re.compile(rf"(?<![\w/.-])(?:\./)?((?:{'|'.join(FOLDERS)})/[\w/.*-]*[\w*])")
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


@cache
def repository():
    return [path for folder in FOLDERS for path in (ROOT / folder).rglob("*")]


@cache
def functions():
    """Every word that a source puts before a parenthesis."""
    sources = [path for path in repository() if path.suffix in (".c", ".h", ".py")]
    return {name for path in sources for name in re.findall(r"(\w+)\(", path.read_text())}


def in_backticks(text):
    return re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", text))


def missing_paths(text):
    """A path from the root may stand anywhere in code. A source alone in backticks may also be
    given by the end of its path, as in `jobs/state.h`."""
    spans = in_backticks(text)
    code = "\n".join(spans + CODE_BLOCK.findall(text))
    whole = [path for path in FROM_ROOT.findall(code) if not any(ROOT.glob(path))]
    ends = [span for span in spans if SOURCE.fullmatch(span)]
    return whole + [end for end in ends if not any(path.match(end) for path in repository())]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_paths_that_a_page_names_exist(page):
    assert not missing_paths(page.read_text())


@pytest.mark.parametrize(
    "text",
    ["`daemon/absent`", "`absent.c`", "`server/worker.c`", "```\npython tests/absent.py\n```"],
)
def test_a_path_that_does_not_exist_is_noticed(text):
    assert missing_paths(text)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_functions_that_a_page_names_exist(page):
    """The manual writes an inner function as `name()`, and a public one as `cld_name`."""
    spans = in_backticks(page.read_text())
    assert {span[:-2] for span in spans if re.fullmatch(r"\w+\(\)", span)} <= functions()
    headers = "".join(path.read_text() for path in ROOT.glob("client/include/*.h"))
    public = {span for span in spans if re.fullmatch(r"cld_\w+", span)}
    assert public <= set(re.findall(r"\w+", headers))


@pytest.mark.parametrize(
    ("heading", "table", "row"),
    [
        ("Passes", "passes/pipeline.h", r'^ +ROW\("([\w-]+)"'),
        ("Templates", "templates/template_table.c", r"^ +ROW\((\w+)\)"),
    ],
    ids=["passes", "templates"],
)
def test_the_page_of_the_compiler_lists_each_row_in_order(heading, table, row):
    page = (ROOT / "docs/internals/compiler.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(row, (ROOT / "daemon/compiler" / table).read_text(), re.MULTILINE)
    assert rows
    assert re.findall(r"^\| `([\w-]+)` \|", section, re.MULTILINE) == rows
