"""Draws each comparison as a group of bars, in SVG."""

from html import escape

from suite.rows import RATES, Row, figure

WIDTH, LABELS, BARS, BAR, GAP, TOP = 1060, 390, 390, 14, 10, 54
OURS, THEIRS = "#2a7d2e", "#b0b6bd"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw_row(row: Row, top: int) -> list[str]:
    values = {"gpufs": row.value} | row.beside
    speeds = {name: value if row.unit in RATES else 1 / value for name, value in values.items()}
    parts = [text(LABELS - 10, top + 11, row.work, 'text-anchor="end" font-size="12"')]
    for place, (name, speed) in enumerate(speeds.items()):
        y, length = top + place * BAR, max(BARS * speed / max(speeds.values()), 1)
        colour = THEIRS if place else OURS
        parts.append(f'<rect x="{LABELS}" y="{y}" width="{length:.1f}" height="{BAR - 2}" fill="{colour}"/>')
        parts.append(text(LABELS + length + 6, y + 10, f"{name} {figure(values[name])} {row.unit}"))
    return parts


def draw(rows: list[Row], caption: str) -> str:
    parts = [text(10, 20, "Speed: longer is faster, and each group has its own scale", 'font-size="15"')]
    parts.append(text(10, 38, caption))
    top = TOP
    for row in rows:
        if row.beside and row.unit != "MiB" and not any(target.at_most for target in row.targets):
            parts += draw_row(row, top)
            top += BAR * (1 + len(row.beside)) + GAP
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top}" width="{WIDTH}"'
    style = 'font-family="sans-serif" font-size="11" fill="#222">'
    return "\n".join(
        [f"{head} {style}", '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"]
    )
