"""Draws the speeds in the tables of docs/results.md, as docs/results.svg."""

import re
from html import escape

from support import ROOT

PAGE = ROOT / "docs" / "results.md"
LABEL_WIDTH, ROW_HEIGHT, BAR_UNIT, LONGEST = 400, 22, 200, 1.6

ROW = re.compile(r"\| ([^|]+) \|[^|]+\| ([^|]+) \|[^|]+\| \*\*([\d.]+)\*\* \|")


def bar(y: int, work: str, peer: str, speed: float) -> str:
    """A bar that would not fit is cut short, but its label has the true speed."""
    width = BAR_UNIT * min(speed, LONGEST)
    colour = "#2e7d5b" if speed >= 1 else "#7d9bb8"
    return (
        f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(f"{work} / {peer}")}</text>'
        f'<rect x="{LABEL_WIDTH}" y="{y - 13}" width="{width:.0f}" height="17" fill="{colour}"/>'
        f'<text x="{LABEL_WIDTH + 6}" y="{y}" fill="white">{speed:.2f}</text>'
    )


def main() -> None:
    parts: list[str] = []
    for section in PAGE.read_text().split("\n## ")[1:]:
        rows = ROW.findall(section)
        title = escape(section.partition("\n")[0])
        if rows:
            y = ROW_HEIGHT * (len(parts) + 1)
            parts.append(f'<text x="8" y="{y}" font-weight="bold">{title}</text>')
        for work, peer, speed in rows:
            parts.append(bar(ROW_HEIGHT * (len(parts) + 1), work, peer, float(speed)))
    level, height = LABEL_WIDTH + BAR_UNIT, ROW_HEIGHT * (len(parts) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" height="{height}" font-size="13"',
        f'  width="{LABEL_WIDTH + BAR_UNIT * LONGEST + 10:.0f}" font-family="sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        *parts,
        f'<path d="M{level} 28V{height - 28}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{level}" y="{height - 12}" text-anchor="middle">as fast as the peer</text>',
        "</svg>\n",
    ]
    PAGE.with_suffix(".svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
