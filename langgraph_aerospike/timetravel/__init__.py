"""Log, branches, diff and fork, on a compiled graph or on stored data alone. Start at `History`."""

from langgraph_aerospike.checkpoints import InertSerializer, is_langchains
from langgraph_aerospike.compat import field_of
from langgraph_aerospike.timetravel.chat.blocks import MEDIA, Attachment
from langgraph_aerospike.timetravel.chat.conversation import Utterance
from langgraph_aerospike.timetravel.chat.messages import as_message, spelled_out
from langgraph_aerospike.timetravel.chat.phrases import Phrase
from langgraph_aerospike.timetravel.differences import Change, changes, fields_of
from langgraph_aerospike.timetravel.excerpts import Excerpt, Story
from langgraph_aerospike.timetravel.failures import Failure
from langgraph_aerospike.timetravel.fork.edits import as_update, replaced, with_last_message
from langgraph_aerospike.timetravel.frames import Frame, node_path
from langgraph_aerospike.timetravel.histories import Histories
from langgraph_aerospike.timetravel.history import Branch, Diff, History
from langgraph_aerospike.timetravel.replay.promotion import Promotion
from langgraph_aerospike.timetravel.replay.reach import Reach, harmless_steps
from langgraph_aerospike.timetravel.replay.rebase import Rebase, RebaseRequest
from langgraph_aerospike.timetravel.replay.recording import HOOKS
from langgraph_aerospike.timetravel.replay.replay import replay_of
from langgraph_aerospike.timetravel.steps import LogEntry
from langgraph_aerospike.timetravel.subgraph_calls import SubgraphCall
from langgraph_aerospike.timetravel.travel import TimeTravel

__all__ = [
    "HOOKS",
    "MEDIA",
    "Attachment",
    "Branch",
    "Change",
    "Diff",
    "Excerpt",
    "Failure",
    "Frame",
    "Histories",
    "History",
    "InertSerializer",
    "LogEntry",
    "Phrase",
    "Promotion",
    "Reach",
    "Rebase",
    "RebaseRequest",
    "Story",
    "SubgraphCall",
    "TimeTravel",
    "Utterance",
    "as_message",
    "as_update",
    "changes",
    "field_of",
    "fields_of",
    "harmless_steps",
    "is_langchains",
    "node_path",
    "replaced",
    "replay_of",
    "spelled_out",
    "with_last_message",
]
