"""Running the command line in this process, and a graph for its `--graph`."""

import json
from typing import NamedTuple

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_aerospike.cli.app import main
from tests.support.graphs import CHANNELS, Log, chain, chat

SERDE = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
delta_chat = chat(None, "delta") if "delta" in CHANNELS else None
plain_chat = chat(None)
greeter = chain(Log, None, greet=lambda _, config: {"log": [config["configurable"]["user_id"]]})
encrypted_chat = chat(InMemorySaver(serde=SERDE))


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def run(capsys, backend, *words):
    with pytest.raises(SystemExit) as ended:
        main(["--url", backend.url, "--prefix", backend.prefix, *words])
    return Outcome(ended.value.code, *capsys.readouterr())
