"""What the command prints for the sample of format 2. To accept a change, set REWRITE_PINS=1."""

import os
import shlex
import time
from pathlib import Path

from tests.support import command
from tests.support.keys import KEY
from tests.support.memories import MemoryBackend
from tests.support.samples import restore_sample, sample_place

PINNED = Path(__file__).with_name("printed_text.txt")
COMMANDS = """
threads
threads --interrupted
threads --where user_id=c100 --json
threads --grep two --limit 1
log chat
log chat@1
log chat --grep instead
log paused
log script --json --limit 2
log delta --graph tests.support.command:delta_chat
log long --limit 3
messages script
messages script --markdown
messages paused --json
show paused
show script@2
show delta
diff script@1 script
diff forked window --json
show nowhere
show chat@99
prune long --dry-run
delete --where user_id=c100 --dry-run
redact script edited --dry-run
sweep --dry-run
memories list
memories search users.plain --where n=7
memories show users.secret 7 --json
memories delete users --dry-run
export embedded:///backup.db --memories
export embedded:///backup.db --json
export sqlite:///other.db paused script
pin chat
delete script --yes
import embedded:///backup.db --dry-run
import embedded:///backup.db script
rekey
"""


def test_the_command_prints_what_it_always_did(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AEROSPIKE_ENCRYPTION_KEYS", f"{KEY.hex()},none")
    monkeypatch.setenv("COLUMNS", "160")
    printed = ""
    with monkeypatch.context() as patch, sample_place("embedded:///sample.db", 2) as place:
        with MemoryBackend(place.url, place.prefix) as memories:
            memories.open().setup()
        restore_sample(place, 2)
        patch.setenv("TZ", "UTC")
        time.tzset()
        for line in COMMANDS.strip().splitlines():
            code, out, err = command.run(capsys, place, *shlex.split(line))
            lines = (f"$ {line}", *(out + err).splitlines(), f"exit {code}\n")
            printed += "".join(text.rstrip(" ")[:200] + "\n" for text in lines)
    time.tzset()
    if os.environ.get("REWRITE_PINS"):
        PINNED.write_text(printed)
    assert printed == PINNED.read_text()
