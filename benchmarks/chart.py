"""Draws docs/kernels.svg from the table of kernels in docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {
    "kbuild": "#1f6feb",
    "torch eager": "#b0b7c0",
    "torch.compile": "#e8933a",
    "max-autotune": "#9a5b13",
}
LEFT, TOP, WIDTH, BAR, GAP = 135, 34, 540, 9, 8


def text(x, y, words, anchor="start", size=12):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def main():
    pattern = r"^\| (\w+ (?:f32|bf16)) \| ([\d,]+) \| ([\d,]+) \| ([\d,]+) \| ([\d,]+) \|"
    rows = re.findall(pattern, (DOCS / "performance.md").read_text(), re.MULTILINE)
    rates = {name: [int(cell.replace(",", "")) for cell in cells] for name, *cells in rows}
    scale, pitch = WIDTH / max(map(max, rates.values())), len(COLOURS) * BAR + GAP
    shapes = [text(LEFT - 8, 20, "GB/s", "end")]
    for number, (name, colour) in enumerate(COLOURS.items()):
        shapes.append(f'<rect x="{LEFT + 130 * number}" y="10" width="12" height="12" fill="{colour}"/>')
        shapes.append(text(LEFT + 130 * number + 18, 20, name))
    for row, (name, own) in enumerate(rates.items()):
        shapes.append(text(LEFT - 8, TOP + row * pitch + 2 * BAR, name, "end"))
        for number, (rate, colour) in enumerate(zip(own, COLOURS.values(), strict=True)):
            y, length = TOP + row * pitch + number * BAR, rate * scale
            shapes.append(
                f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR - 1}" fill="{colour}"/>'
            )
            shapes.append(text(LEFT + length + 4, y + BAR - 2, f"{rate:,}", size=9))
    size = f'width="{LEFT + WIDTH + 45}" height="{TOP + len(rates) * pitch}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    lines = [head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"]
    (DOCS / "kernels.svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
