"""An SVG picture of how a sequence folds, with its departures from the target marked."""

import numpy as np
import RNA

from kinlore.envs.bundled.rna.structure import pair_table, pairs_of

_COLOURS = {"A": "#f6d675", "C": "#93d3a2", "G": "#f3a7a0", "U": "#9cc3f0"}
_RIGHT, _WRONG, _MISSING = 'stroke="#444"', 'stroke="#d0021b"', 'stroke="#0b62d6"'
_SPACING, _RADIUS, _MARGIN, _LEGEND_WIDTH = 25, 8, 30, 380


def draw_fold(sequence: str, target: str, folded: str) -> str:
    layout = RNA.simple_xy_coordinates(folded)[: len(sequence)]
    points = np.array([(point.X, point.Y) for point in layout])
    if len(points) > 1:
        points *= _SPACING / np.median(np.linalg.norm(np.diff(points, axis=0), axis=1))
    points = (points - points.min(axis=0) + _MARGIN).round(1)
    width, height = points.max(axis=0) + _MARGIN
    wanted, formed = (set(pairs_of(pair_table(structure))) for structure in (target, folded))
    backbone = " ".join(f"{x},{y}" for x, y in points)
    shapes = [f'<polyline points="{backbone}" fill="none" stroke="#bbb" stroke-width="2"/>']
    styles = {
        "target pair": (wanted & formed, f'{_RIGHT} stroke-width="2.5"'),
        "wrong pair": (formed - wanted, f'{_WRONG} stroke-width="5"'),
        "missing pair": (wanted - formed, f'{_MISSING} stroke-width="1.5" stroke-dasharray="4 3"'),
    }
    for place, (label, (pairs, style)) in enumerate(styles.items()):
        path = "".join("M{},{}L{},{}".format(*points[i], *points[j]) for i, j in sorted(pairs))
        left = 10 + 120 * place
        shapes.append(f'<path class="{label}" d="{path}M{left},{height + 8}h22" {style}/>')
        shapes.append(f'<text x="{left + 28}" y="{height + 12}" text-anchor="start">{label}</text>')
    misplaced = {at for pair in formed - wanted for at in pair}
    for at, (base, (x, y)) in enumerate(zip(sequence, points, strict=True)):
        ring = f'{_WRONG} stroke-width="2"' if at in misplaced else ""
        ring = ring or ('stroke="#222"' if at == 0 else "")
        shapes.append(f'<circle cx="{x}" cy="{y}" r="{_RADIUS}" fill="{_COLOURS[base]}" {ring}/>')
        shapes.append(f'<text x="{x}" y="{y + 4:.1f}">{base}</text>')
    shapes.append(f'<text x="{points[0, 0] - 17:.1f}" y="{points[0, 1] + 4:.1f}">5&#8242;</text>')
    size = f"{max(width, _LEGEND_WIDTH):.0f}", f"{height + 26:.0f}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}" '
        f'viewBox="0 0 {size[0]} {size[1]}" font-family="sans-serif" font-size="11" '
        'text-anchor="middle"><rect width="100%" height="100%" fill="#fff"/>'
        f"{''.join(shapes)}</svg>"
    )
