"""The client's settings that would break a promise, as checked at opening.

A request's own policy overrides the client's defaults. But a dynamic configuration file overrides
both, and the client shows that only as a changed default. So a client that we make gets the values
that our requests need as its defaults, and any that differs afterwards must come from the file.
"""

import logging
import os
from collections.abc import Mapping
from typing import Any

import aerospike

from langgraph_aerospike.errors import UsageError

logger = logging.getLogger("langgraph_aerospike")

Policies = Mapping[str, Mapping[str, Any]]

_FILE_VARIABLE = "AEROSPIKE_CLIENT_CONFIG_URL"
_FRESH = {
    "replica": aerospike.POLICY_REPLICA_SEQUENCE,
    "read_mode_ap": aerospike.POLICY_READ_MODE_AP_ALL,
}
NEEDED: Policies = {
    "read": {**_FRESH, "read_mode_sc": aerospike.POLICY_READ_MODE_SC_LINEARIZE},
    "batch": _FRESH,
    "query": {
        "replica": aerospike.POLICY_REPLICA_SEQUENCE,
        "expected_duration": aerospike.QUERY_DURATION_LONG,
    },
    "operate": {"timeout_delay": 0},
    "batch_parent_write": {"timeout_delay": 0},
}
_SECTION_IN_FILE = {"batch": "batch_read", "operate": "write", "batch_parent_write": "batch_write"}
_ENTERPRISE_ONLY = (
    ("batch_remove", "durable_delete"),
    ("remove", "durable_delete"),
    ("operate", "compress"),
)


def check_tls(config: Mapping[str, Any]) -> None:
    """The client would report each of these as a server that cannot be reached."""
    tls = config.get("tls") or {}
    if not tls.get("enable"):
        if config["policies"].get("auth_mode") in (aerospike.AUTH_EXTERNAL, aerospike.AUTH_PKI):
            raise UsageError("That auth_mode needs TLS. Add the options tls_name and tls_cafile.")
    elif not (tls.get("cafile") or tls.get("capath")):
        raise UsageError(
            "tls_name needs tls_cafile: the client trusts no certificate authority by itself, "
            "not even the system's. Name the file of the one that signed the server's certificate."
        )


def refuse_sent_keys(defaults: Policies) -> None:
    # Our keys are bare digests. The client crashes when it looks for more, whatever a call says.
    for name in ("batch_write", "batch_remove"):
        if defaults[name]["key"] == aerospike.POLICY_KEY_SEND:
            raise UsageError(
                f"The client's {name} policy has POLICY_KEY_SEND, which the saver cannot work "
                "with. Remove that, or send_key from its dynamic configuration, or give the saver "
                "a client of its own with from_conn_string()."
            )


def enterprise_features(defaults: Policies) -> list[str]:
    """Return the settings with which Community Edition would refuse some of our requests."""
    return sorted({setting for name, setting in _ENTERPRISE_ONLY if defaults[name][setting]})


def check_overrides(defaults: Policies, *, is_ours: bool, is_strongly_consistent: bool) -> None:
    changed = ", ".join(
        f"{_SECTION_IN_FILE.get(name, name)}.{setting}"
        for name, settings in NEEDED.items()
        for setting, value in settings.items()
        if defaults[name][setting] != value
        and (is_strongly_consistent or setting != "read_mode_sc")
    )
    if changed and is_ours:
        raise UsageError(
            f"The client's dynamic configuration sets {changed}, so a node's failure could lose "
            f"or hide checkpoints. Remove that from the file, or unset {_FILE_VARIABLE}."
        )
    if changed and os.environ.get(_FILE_VARIABLE):
        logger.warning(
            "If the file at %s sets %s, a node's failure can lose or hide checkpoints. Only a "
            "saver or store from from_conn_string() can tell whether it does.",
            _FILE_VARIABLE,
            changed,
        )
