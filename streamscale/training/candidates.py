"""The moves that one pass tries around a Newton step. Derivatives are measured at the first."""

import numpy as np

# Added to every row's curvature, as fractions of the most that the loss can have.
DAMPINGS = np.array([1e-4, 1e-3, 1e-2, 1e-1, 1])
SATURATING = 16.0  # Newton moves a row that is running away by just 1; this takes it to the edge
ROUGH = 4  # with more strain than this, J may be far from a parabola along the step
_LONGER = (2, 4, 8, 16, 40)


def lengths(strain: float, is_approximate: bool) -> list[float]:
    """Multiples of a step that causes at most this strain, from 0."""
    tried = [0, 1, *([0.25, 0.5, 2] if is_approximate else [])]
    if strain > ROUGH:
        shortest = min(1 / strain, 0.01)
        tried += [*_LONGER, *np.geomspace(0.5, shortest, 7), 8 * shortest, 24 * shortest]
    return list(dict.fromkeys(tried))


def mix(lead: tuple[int, float], lengths: list[float], others: int) -> np.ndarray:
    """Candidates from a θ, its step and other moves: the lead, each length, and each other move.

    `lead` is a move's number, counted from the step's 1, and a multiple of that move.
    """
    moves = [lead, *((1, length) for length in lengths), *((2 + n, 1) for n in range(others))]
    moves = list(dict.fromkeys(moves))
    amounts = np.zeros((len(moves), 2 + others))
    amounts[:, 0] = 1
    for row, (move, length) in zip(amounts, moves, strict=True):
        row[move] = length
    return amounts
