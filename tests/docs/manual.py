"""The pages of the manual, and their examples."""

import re

from support import ROOT

README, INDEX = ROOT / "README.md", ROOT / "docs" / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    """The guide and the reference have pages of one name, so the folder is part of it."""
    return str(page.relative_to(ROOT))


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
