"""Events a second on each workload, as an SVG of bars. A bar is the median, and a whisker the range of the runs."""

from benchmarks.peers.contenders import CONTENDERS, POSTLINE

TITLES = {"bank": "Bank", "positions": "Positions", "q17": "Nexmark q17"}
WIDTH, MARGIN, BARS_X, BARS_WIDTH, ROW, BAR = 680, 20, 130, 440, 24, 16
STYLE = """<style>
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 } .note { fill: #59636e }
.page { fill: #fff } .ours { fill: #0969da } .peer { fill: #afb8c1 } path { stroke: #1f2328; fill: none }
</style>"""


def chart(results):
    spreads = {
        title: [
            (name, spread)
            for name in CONTENDERS
            if (
                spread := results.spread(results.entry(mode="drain", workload=workload, contender=name), "events_per_s")
            )
        ]
        for workload, title in TITLES.items()
    }
    if not any(spreads.values()):
        raise SystemExit("There is no timed drain to draw.")
    scale = BARS_WIDTH / max(spread.most for bars in spreads.values() for _, spread in bars)
    y = MARGIN + 12
    note = "Events a second from Kafka to Kafka, exactly once: the median and range of the runs"
    shapes = [f'<text class="note" x="{MARGIN}" y="{y}">{note}</text>']
    for title, bars in spreads.items():
        if bars:
            y += ROW + 10
            shapes.append(f'<text class="title" x="{MARGIN}" y="{y}">{title}</text>')
        for name, spread in bars:
            y += ROW
            median, least, most = (round(scale * value, 1) for value in spread)
            rounded = round(float(f"{spread.median:.3g}"))
            shapes += [
                f'<text x="{MARGIN}" y="{y}">{CONTENDERS[name].title}</text>',
                f'<rect class="{"ours" if name == POSTLINE else "peer"}" x="{BARS_X}" y="{y - 12}" width="{median}"'
                f' height="{BAR}"/>',
                f'<path d="M{BARS_X + least:.1f} {y - 7}v6m0 -3H{BARS_X + most:.1f}m0 -3v6"/>',
                f'<text x="{BARS_X + most + 8:.1f}" y="{y}">{rounded:,}</text>',
            ]
    height = y + MARGIN
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">'
    )
    page = f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>'
    return "\n".join([opening, f"<title>{note}</title>", STYLE, page, *shapes, "</svg>\n"])
