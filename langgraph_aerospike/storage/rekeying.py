"""Bringing every thread to the first key, and to the present format."""

from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import Progress
from langgraph_aerospike.storage import directory, garbage
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.encryption import Cipher
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.transaction import Transaction


def rekey(database: Database, progress: Progress | None) -> int:
    """Return how many threads had to change. Any commit does the work: see `Commit`."""
    first = database.keyring.keys[0]

    def is_behind(cipher: Cipher, is_format_1: bool) -> bool:
        return is_format_1 or (first.box is not None and cipher.master is not first)

    def touch(txn: Transaction) -> bool:
        if txn.base.alive and is_behind(txn.base.parts.cipher, txn.base.log_end is None):
            txn.header.epoch += 1
        return txn.changes_anything

    total = sum(1 for _ in directory.everything(database, Problems(UnreadableError)))
    changed, problems = 0, Problems(UnreadableError)
    for done, thread in enumerate(directory.everything(database, problems), 1):
        if thread.header.incarnation and is_behind(thread.cipher, thread.is_format_1):
            with problems.noted():
                changed += database.update(thread.key, touch)
        if progress:
            progress(done, max(done, total))
    problems.raise_any(f"The call changed {changed} thread(s)")
    if first.box and database.keyring.reads_plain:
        # Crashes, also of an earlier call, can have left plain parts that nothing uses.
        garbage.sweep(database, None, dry_run=False)
    return changed
