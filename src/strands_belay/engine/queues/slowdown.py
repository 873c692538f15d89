"""Finds the pace that a provider allows from its 429s, with no setting.

There is no pace until the first 429. Each one then cuts the rate to below what the provider has
lately accepted. The rate grows back, slowly at first, and after half a minute with no 429 the
pace is lifted, or after longer if it was under one call a second. Times are `time.monotonic`'s.
"""

import math
from collections import deque

_CUT = 0.7
_MEASURED_SECONDS = 10.0
_LIFTED_AFTER_SECONDS = 30.0
_GROWTH_SECONDS = 10.0
"""The rate regains a cut in 6 s, has doubled after 8 s, and is 55 times as high after 20 s."""
_LOWEST_FIRST_RATE = 1.0
"""One 429 on a quiet worker says little about the limit, so it is not taken for a very low one."""
_LOWEST_RATE = 0.2


class Slowdown:
    def __init__(self) -> None:
        self._accepted: deque[float] = deque()
        """When each recent call began, less those that got a 429."""
        self._began_at = self._cut_at = -math.inf
        self._rate_at_the_cut = math.inf

    def rate(self, now: float) -> float:
        """Calls a second."""
        # At under one call a second it takes longer to find out whether a rate is too high.
        if (calm := (now - self._cut_at) * min(1.0, self._rate_at_the_cut)) > _LIFTED_AFTER_SECONDS:
            return math.inf
        return self._rate_at_the_cut * math.exp((calm / _GROWTH_SECONDS) ** 2)

    @property
    def is_refusing(self) -> bool:
        """The latest call got a 429."""
        return not self._accepted or self._accepted[-1] != self._began_at

    def delay(self, now: float) -> float:
        """The seconds until the next call may begin."""
        return max(0.0, max(self._began_at, self._cut_at) + 1 / self.rate(now) - now)

    def note_call(self, now: float) -> None:
        self._began_at = now
        self._accepted.append(now)
        while self._accepted[0] < now - _MEASURED_SECONDS:
            self._accepted.popleft()

    def note_429(self, began_at: float, now: float) -> None:
        if began_at in self._accepted:
            self._accepted.remove(began_at)
        # A call that began before the latest cut says nothing about the rate since.
        if began_at < self._cut_at:
            return
        recent = [it for it in self._accepted if it > now - _MEASURED_SECONDS]
        seconds = max(1.0, now - recent[0]) if recent else math.inf
        if (rate := self.rate(now)) == math.inf:
            self._rate_at_the_cut = max(_CUT * len(recent) / seconds, _LOWEST_FIRST_RATE)
        else:
            # A low count may only mean that few calls were made, so one 429 at most halves it.
            at_most = (len(recent) + 1) / seconds
            self._rate_at_the_cut = max(_CUT * min(rate, at_most), rate / 2, _LOWEST_RATE)
        self._cut_at = now
