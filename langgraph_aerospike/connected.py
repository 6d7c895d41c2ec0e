"""What the saver and the store have in common: they open, ping and close."""

import asyncio
from typing import Self

from langgraph_aerospike.checkpoints import Threads
from langgraph_aerospike.memory import Memories
from langgraph_aerospike.runtime import Workers, traced

_ASYNC_WORKERS = 32


class Connected:
    """Holds open threads or memories. Each async method runs its sync twin on a pool."""

    def _adopt(self, opened: Threads | Memories) -> None:
        # LangGraph copies a saver to change its serde. The copies share these.
        self._opened, self._workers = opened, Workers(_ASYNC_WORKERS)
        self._telemetry = opened.database.telemetry_target()

    @traced("setup")
    def setup(self) -> None:
        """Create the missing indexes, as opening does, and wait until they are built."""
        self._opened.database.build_indexes()

    @traced("ping")
    def ping(self) -> float:
        """Make one small read, and return the seconds that it took. Raise as any read would."""
        return self._opened.database.ping()

    def close(self) -> None:
        """Finish the calls under way, free any locks, and close a connection that it opened."""
        self._workers.close()
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @traced("setup")
    async def asetup(self) -> None:
        await self._workers.run(self.setup)

    @traced("ping")
    async def aping(self) -> float:
        return await self._workers.run(self.ping)

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
