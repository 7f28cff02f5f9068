"""The ratios on real traffic against their targets, as an SVG."""

TARGETS = {
    "new_appends_short_vs_postgres_session": ("Appends, two a conversation, over PostgreSQL", 2.5),
    "new_appends_whole_vs_postgres_session": ("Appends, whole dialogues, over PostgreSQL", 3),
    "new_turns_short_vs_langgraph": ("Turns, two a conversation, over LangGraph", 4),
    "new_turns_whole_vs_langgraph": ("Turns, whole dialogues, over LangGraph", 5),
}
LEFT, TARGET_WIDTH, ROW = 320, 200, 30


def chart(ratios):
    rows = [(*TARGETS[name], ratios[name]) for name in TARGETS if name in ratios]
    height, parts = ROW * len(rows) + 44, []
    for place, (label, target, ratio) in enumerate(rows):
        y, width = 30 + ROW * place, min(ratio / target, 1.8) * TARGET_WIDTH
        colour = "#0f766e" if ratio >= target else "#b45309"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{LEFT + max(width, TARGET_WIDTH) + 8:.0f}" y="{y + 15}">{ratio:.2f}× (target {target}×)</text>',
        ]
    x = LEFT + TARGET_WIDTH
    parts += [
        f'<path d="M{x} 24V{height - 14}" stroke="#111"/>',
        f'<text x="{x}" y="18" text-anchor="middle">target</text>',
    ]
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 850 {height}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
