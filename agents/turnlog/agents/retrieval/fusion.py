"""Several rankings into one."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

Key = TypeVar("Key")


def fuse(rankings: Sequence[tuple[Mapping[Key, float], float]], depth: int) -> dict[Key, float]:
    """The weighted mean of scores, each ranking scaled to 0..1, best first.

    Unlike ranks, scores keep the gap between a sure hit and the rest. A ranking cut off at `depth` is scaled
    from its last score, since whatever it left out scored less; a shorter one is whole, and is scaled from 0.
    """
    present = [(scores, weight) for scores, weight in rankings if scores]
    total = sum(weight for _, weight in present)
    fused: dict[Key, float] = {}
    for scores, weight in present:
        best = max(scores.values())
        floor = min(scores.values()) if len(scores) >= depth else 0.0
        for key, score in scores.items():
            scaled = (score - floor) / (best - floor) if best > floor else 1.0
            fused[key] = fused.get(key, 0.0) + scaled * weight / total
    return dict(sorted(fused.items(), key=lambda item: -item[1]))


def above_the_worst(scores: Mapping[Key, float]) -> dict[Key, float]:
    """For a ranking by vectors, which scores even an unrelated passage highly.

    Scaled from 0, its scores would all be alike in a small index, and one stray keyword would outweigh them.
    """
    worst = min(scores.values(), default=0.0)
    return {key: score - worst for key, score in scores.items()}
