"""How long one call of a model waits after each failed attempt, and when it gives up."""

import random

_FIRST_SECONDS = 0.25
_LONGEST_SECONDS = 10
# Quotas run by the minute, so a refusal that names no time may last for all of one.
QUOTA_SECONDS = 70


class Backoff:
    """Counts one call's failed attempts against its retries."""

    def __init__(self, retries: int, quota_seconds: float) -> None:
        self.failures = 0
        self._retries_left = retries
        self._quota_seconds_left = quota_seconds if retries else 0

    def after_failure(self) -> float | None:
        """The seconds to wait, or None to give up."""
        self.failures += 1
        self._retries_left -= 1
        return self._pause() if self._retries_left >= 0 else None

    def after_rate_limit(self) -> float | None:
        """The same for a 429 that names no time. It uses up time, not retries."""
        self.failures += 1
        if self._quota_seconds_left <= 0:
            return None
        pause = self._pause()
        self._quota_seconds_left -= pause
        return pause

    def _pause(self) -> float:
        longest = min(_FIRST_SECONDS * 3 ** min(self.failures - 1, 8), _LONGEST_SECONDS)
        return random.uniform(longest / 2, longest)
