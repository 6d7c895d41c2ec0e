"""The server settings that would break a promise, as checked at opening."""

import logging

from langgraph_aerospike.engines.protocol import Facts, version_numbers
from langgraph_aerospike.errors import RefusedError, UsageError

logger = logging.getLogger("langgraph_aerospike")

_OLDEST_SERVER = (7, 1)


def is_recent_enough(facts: Facts) -> bool:
    return not facts.is_server or version_numbers(facts.version) >= _OLDEST_SERVER


def safe_cluster_size(facts: Facts) -> int:
    """Return how many nodes remain after the largest loss that leaves a copy of every record.

    A record's copies are in different racks, so with racks that is the loss of whole ones.
    """
    spare_copies = (facts.copies or 1) - 1
    largest_first = sorted(facts.racks, reverse=True)
    in_spare_racks = sum(largest_first[:-1][:spare_copies])
    return facts.nodes - max(spare_copies, in_spare_racks)


def counts_on_racks(facts: Facts) -> bool:
    """Return whether the cluster still serves after losing as many nodes as a record has copies.

    That is safe only if they share a rack, and min-cluster-size cannot tell whether they do.
    """
    nodes_left = facts.nodes - (facts.copies or 1)
    return facts.least_nodes is not None and facts.least_nodes <= nodes_left


def serves_without_records(facts: Facts) -> bool:
    return facts.least_nodes is not None and facts.least_nodes < safe_cluster_size(facts)


def require_fit(facts: Facts, *, needs_expiry: bool) -> None:
    """Refuse what goes wrong in ordinary use, and warn of what goes wrong in a fault."""
    if not is_recent_enough(facts):
        raise RefusedError(
            f"{facts.product} {facts.version} is too old. Upgrade the server to 7.1 or later."
        )
    if needs_expiry and not facts.expires_records:
        raise UsageError(
            "The namespace cannot expire records, because its nsup-period is 0. Set that, for "
            "example to 120, in the server's configuration, or open the saver without ttl."
        )
    if needs_expiry and not facts.shortens_ttls:
        raise UsageError(
            "The namespace has apply-ttl-reductions false, so a thread could expire in part. "
            "Set that to true in the server's configuration, or open the saver without ttl."
        )
    if needs_expiry and facts.evicts:
        logger.warning(
            "The namespace evicts records when it fills, so a thread with a ttl can lose parts "
            "early. Set its evict-* thresholds to 0."
        )
    if facts.nodes > 1 and not facts.newest_write_wins:
        logger.warning(
            "A node that returns can bring an old thread back over a newer one. "
            "Set conflict-resolution-policy last-update-time in the namespace."
        )
    if serves_without_records(facts):
        logger.warning(
            "After several nodes fail, the rest would report threads as absent. "
            "Set min-cluster-size %d in the servers' service section.",
            safe_cluster_size(facts),
        )
    for setting in facts.shortcuts:
        logger.warning(
            "The namespace has %s, so a node's failure can lose or hide checkpoints. "
            "Remove that from the server's configuration.",
            setting,
        )
