"""The ranks of an engine that spans nodes. They find each other by --master-addr, all in the kubelet's process."""

import asyncio
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar


class Group:
    _forming: ClassVar[dict[str, "Group"]] = {}

    def __init__(self) -> None:
        self._ranks: set[int] = set()
        self.complete = asyncio.Event()
        self.broken = asyncio.Event()  # a rank has left
        self.leader_gone = asyncio.Event()

    @classmethod
    @contextmanager
    def joined(cls, arguments: Namespace) -> Iterator["Group"]:
        key, rank = str(arguments.master_addr), arguments.node_rank
        group = cls._forming.setdefault(key, cls())
        group._ranks.add(rank)
        if group._ranks >= set(range(arguments.nnodes)):
            del cls._forming[key]
            group.complete.set()
        try:
            yield group
        finally:
            group._ranks.discard(rank)
            if group.complete.is_set():
                group.broken.set()
                if rank == 0:
                    group.leader_gone.set()
