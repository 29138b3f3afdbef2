"""Paces Python's garbage collector for a large fleet.

A tick makes a hundred thousand short-lived objects. By default they set off a full collection every few ticks, and
each stalls the loop for a fifth of a second. With fewer young collections full ones become too rare, so they are timed.
"""

import asyncio
import gc

_OBJECTS_BETWEEN_YOUNG_COLLECTIONS = 20_000
_FULL_EVERY_SECONDS = 30


async def collect_garbage() -> None:
    gc.freeze()  # the libraries' own objects need never be looked at again
    gc.set_threshold(_OBJECTS_BETWEEN_YOUNG_COLLECTIONS)
    while True:
        await asyncio.sleep(_FULL_EVERY_SECONDS)
        gc.collect()
