"""Stored bytes, and turn time, as a conversation gets longer."""

import os
import random
import time
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from statistics import median

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from matplotlib.figure import Figure

from benchmarks.contenders import Contender, Encrypted, Ours, Postgres, Theirs
from benchmarks.graphs import TURN, Chat, DeltaChat, DeltaMessagesChat, FilesChat, WindowChat
from benchmarks.tables import figure, ratio, size, table
from benchmarks.text import english
from benchmarks.workloads import talk
from tests.support.admin import PRIMARY_ENTRY, SECONDARY_ENTRY

_LENGTHS = range(20, 201, 20)


def _stored(contender: Contender) -> int:
    return contender.stored_bytes() or 0


def chat_curves(contenders: Sequence[Contender], plot: Path | None) -> str:
    chats = {c: Chat(c.saver) for c in contenders}
    before = {contender: _stored(contender) for contender in chats}
    stored: dict[str, list[int]] = {c.label: [] for c in chats if c.server}
    times: dict[str, list[float]] = {c.label: [] for c in chats}
    for turn in range(1, _LENGTHS[-1] + 1):
        text = english((turn - 1) * TURN, TURN)
        for contender, chat in random.sample(list(chats.items()), len(chats)):
            started = time.perf_counter()
            state = chat.turn(text)
            times[contender.label].append(1000 * (time.perf_counter() - started))
            assert chat.is_whole(state)
            if turn in _LENGTHS and contender.server:
                stored[contender.label].append(_stored(contender) - before[contender])
    if plot:
        _draw(stored, times, plot)
    rows = {"`add_messages`": {label: sizes[-1] for label, sizes in stored.items()}}
    rows["DeltaChannel"] = {c.label: _delta_chat_size(c) for c in contenders if c.server}
    lines = []
    for title, sizes in rows.items():
        peers = (Theirs.label, Postgres.label)
        shares = [ratio(sizes[Ours.label] / sizes[peer]) if peer in sizes else "" for peer in peers]
        lines.append([title, *map(size, sizes.values()), *shares])
    header = ["Stored at 200 turns", *stored, "Share of Aerospike's own", "Share of Postgres"]
    return table(header, lines)


def _delta_chat_size(contender: Contender) -> int:
    before = _stored(contender)
    talk(DeltaMessagesChat(contender.saver), _LENGTHS[-1])
    return _stored(contender) - before


def _draw(stored: dict[str, list[int]], times: dict[str, list[float]], path: Path) -> None:
    plot = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = plot.subplots(1, 2)
    for number, (label, series) in enumerate(times.items()):
        style = {"color": f"C{number}", "marker": ".", "label": label}
        right.plot(_LENGTHS, [median(series[end - 9 : end]) for end in _LENGTHS], **style)
        if label in stored:
            left.plot(_LENGTHS, [count / 1e6 for count in stored[label]], **style)
    left.set(xlabel="Turns", ylabel="Stored (MB, log scale)", yscale="log")
    right.set(xlabel="Turns", ylabel="One turn (ms)", ylim=(0, None))
    right.legend(frameon=False)
    plot.savefig(path, dpi=100)


def tenfold(ours: Contender) -> str:
    rows = []
    kinds = {"Chat": Chat, "Window of 30 messages": WindowChat, "Growing dict of files": FilesChat}
    for title, kind in kinds.items():
        chat, before, stored = kind(ours.saver), _stored(ours), {}
        for length in (20, 100, 200, 1000):
            talk(chat, length)
            stored[length] = _stored(ours) - before
        ratios = [ratio(stored[10 * short] / stored[short]) for short in (20, 100)]
        rows.append([title, *map(size, stored.values()), *ratios])
    return table(["Stored", "20 turns", "100", "200", "1,000", "200 / 20", "1,000 / 100"], rows)


def fork(ours: Contender) -> str:
    chat = talk(Chat(ours.saver), 200)
    added = []
    for past in list(ours.saver.list(chat.config, limit=300))[3::30]:
        before = _stored(ours)
        chat.graph.update_state(
            past.config, {"messages": [HumanMessage("Let us try another way.")]}
        )
        added.append(_stored(ours) - before)
    return (
        f"Of {len(added)} forks of the 200-turn chat, the median added {size(median(added))}, "
        f"and the largest {figure(max(added) / 1e3)} KB."
    )


def encrypted(ours: Ours, keyed: Encrypted) -> str:
    with_serde = copy(ours.saver)
    with_serde.serde = EncryptedSerializer.from_pycryptodome_aes(key=os.urandom(16))
    rows = []
    for title, kind in {"`add_messages`": Chat, "DeltaChannel of strings": DeltaChat}.items():
        rows.append([title])
        for owner, saver in ((ours, ours.saver), (keyed, keyed.saver), (ours, with_serde)):
            before = _stored(owner)
            talk(kind(saver), 200)
            rows[-1].append(size(_stored(owner) - before))
    header = ["Stored at 200 turns", "Plain", "`encryption_keys`", "`EncryptedSerializer`"]
    return table(header, rows)


def sizing(ours: Ours) -> str:
    """Measure ten conversations, and scale them to a million with two copies of each."""
    before, records_before = _stored(ours), ours.admin.records(ours.prefix)
    for number in range(10):
        chat = Chat(ours.saver)
        for turn in range(20 * number, 20 * number + 20):
            assert chat.is_whole(chat.turn(english(turn * TURN, TURN)))
    each = (_stored(ours) - before) / 10
    records = (ours.admin.records(ours.prefix) - records_before) / 10
    memory = records * (PRIMARY_ENTRY + SECONDARY_ENTRY)
    data = 2e6 * (each - memory) / 1e9
    return (
        f"A conversation of 20 turns takes {size(each)} in {records:.0f} records. A million of "
        f"them, with two copies, take {figure(2e6 * memory / 1e9)} GB of index memory and "
        f"{figure(data)} GB of data across the cluster. Give that {figure(2 * data)} GB of disk, "
        "because the server defragments blocks only when they are half empty."
    )
