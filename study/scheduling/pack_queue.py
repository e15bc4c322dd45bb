"""The queue between the driver of a search and its workers: a Ray actor, whose process imports nothing heavy."""

import asyncio
import contextlib
from collections import Counter, deque
from typing import Any


class PackQueue:
    """A pack is a list with one reference into Ray's object store. A worker is named by the id of its Tune trial."""

    def __init__(self, attempts: int) -> None:
        self._attempts = attempts
        self._packs: dict[int, list[Any]] = {}
        self._waiting: deque[int] = deque()
        self._held: dict[str, int] = {}
        self._failures: Counter[int] = Counter()
        self._ended: list[int] = []
        self._lost: set[str] = set()
        self._is_closed = False
        self._changed = asyncio.Condition()

    async def put(self, packs: dict[int, list[Any]]) -> None:
        async with self._changed:
            self._packs |= packs
            self._waiting.extend(packs)
            self._changed.notify_all()

    async def take(self, worker: str, seconds: float) -> list[Any] | None:
        """Ends the worker's last pack, and gives it the next. None if the queue is closed, or stays empty that long."""
        async with self._changed:
            if worker in self._held:
                self._ended.append(self._held.pop(worker))
                self._changed.notify_all()
            await self._until(lambda: self._waiting or self._is_closed or worker in self._lost, seconds)
            if self._is_closed or not self._waiting or worker in self._lost:
                return None
            self._held[worker] = self._waiting.popleft()
            return self._packs[self._held[worker]]

    async def fail(self, worker: str) -> None:
        """A worker died. Its pack is tried again, as often as Tune would try it.

        One that held no pack counts against the next, or else workers that cannot start would be started for ever.
        """
        async with self._changed:
            self._lost.add(worker)  # its last call may still be waiting here
            if worker in self._held:
                self._waiting.appendleft(self._held.pop(worker))
            if self._waiting:
                self._failures[self._waiting[0]] += 1
                if self._failures[self._waiting[0]] > self._attempts:
                    self._ended.append(self._waiting.popleft())
            self._changed.notify_all()

    async def ended(self, seconds: float) -> list[int]:
        """The packs that have ended since the last call, trained or given up. It waits that long for one."""
        async with self._changed:
            await self._until(lambda: self._ended, seconds)
            found, self._ended = self._ended, []
            return found

    async def close(self) -> None:
        async with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    async def _until(self, condition: Any, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait_for(condition)
