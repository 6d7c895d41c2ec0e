"""One small record protocol, and the two engines that implement it."""

from langgraph_aerospike.engines.health import Setting, require_fit, settings
from langgraph_aerospike.engines.opening import ConnectionString, open_engine, open_url
from langgraph_aerospike.engines.protocol import (
    FOREVER,
    KEEP,
    Bins,
    Engine,
    Facts,
    FullError,
    Guard,
    Record,
    SecondaryIndex,
)
from langgraph_aerospike.engines.sqlite import read_only
from langgraph_aerospike.engines.url import EmbeddedAddress, ServerAddress, parse_url

__all__ = [
    "FOREVER",
    "KEEP",
    "Bins",
    "ConnectionString",
    "EmbeddedAddress",
    "Engine",
    "Facts",
    "FullError",
    "Guard",
    "Record",
    "SecondaryIndex",
    "ServerAddress",
    "Setting",
    "open_engine",
    "open_url",
    "parse_url",
    "read_only",
    "require_fit",
    "settings",
]
