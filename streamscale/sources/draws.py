"""Seeded draws that pick test rows. Stored splits rely on the hashes here never changing."""

from dataclasses import dataclass

import numpy as np

GOLDEN = 0x9E3779B97F4A7C15


def mixed(numbers: np.ndarray) -> np.ndarray:
    """Apply the finalizer of SplitMix64 (Steele, Lea and Flood) in place."""
    spare = numbers >> 30
    numbers ^= spare
    numbers *= np.uint64(0xBF58476D1CE4E5B9)
    numbers ^= np.right_shift(numbers, 27, out=spare)
    numbers *= np.uint64(0x94D049BB133111EB)
    numbers ^= np.right_shift(numbers, 31, out=spare)
    return numbers


def draws(numbers: np.ndarray, seed: int, turn: int = 0) -> np.ndarray:
    """A uniform 64-bit draw for each number. Other seeds and turns give independent draws."""
    salt = mixed(np.array([(seed + 1) * GOLDEN % 2**64], np.uint64))
    for _ in range(turn):
        salt = mixed(salt + np.uint64(GOLDEN))
    return mixed(numbers + salt)


def is_below(drawn: np.ndarray, fraction: float) -> np.ndarray:
    return drawn < np.uint64(int(fraction * 2**64))


@dataclass(frozen=True)
class ByRow:
    fraction: float
    seed: int
    column: None = None

    def is_test(self, first_number: int, rows: int) -> np.ndarray:
        """Which of these consecutively numbered rows are test rows."""
        numbers = np.arange(rows, dtype=np.uint64)
        numbers += np.uint64(first_number % 2**64)
        numbers *= np.uint64(GOLDEN)
        return is_below(draws(numbers, self.seed), self.fraction)
