"""Bringing every thread to the first key, and to the present format."""

from collections.abc import Callable

from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import Progress
from langgraph_aerospike.storage import directory, garbage
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Listed
from langgraph_aerospike.storage.encryption import NO_KEY, Cipher
from langgraph_aerospike.storage.format import FORMAT
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.transaction import Transaction


def rekey(
    database: Database,
    progress: Progress | None,
    also_upgrade: Callable[[Listed], bool] = lambda _: False,
) -> int:
    """Return how many threads had to change. The commit does the work: see `Commit`.

    Args:
        also_upgrade: Does the room above's part for a thread, and says if it changed anything.
    """
    first = database.keyring.keys[0]

    def is_behind(cipher: Cipher, version: int) -> bool:
        return version < FORMAT or (first.box is not None and cipher.master is not first)

    def move(txn: Transaction) -> bool:
        if txn.base.alive and is_behind(txn.base.parts.cipher, txn.base.format):
            txn.move_to(first)
        return txn.changes_anything

    total = sum(1 for _ in directory.everything(database, Problems(UnreadableError)))
    changed, problems = 0, Problems(UnreadableError)
    for done, thread in enumerate(directory.everything(database, problems), 1):
        if thread.header.incarnation:
            with problems.noted():
                is_moved = is_behind(thread.cipher, thread.format) and database.update(
                    thread.key, move
                )
                changed += also_upgrade(thread) or is_moved
        if progress:
            progress(done, max(done, total))
    problems.raise_any(f"The call changed {changed} thread(s)")
    if NO_KEY in database.keyring.keys:
        # Older formats' unused parts are plain, and a crash can have left some that were in use.
        garbage.sweep(database, None, dry_run=False)
    return changed
