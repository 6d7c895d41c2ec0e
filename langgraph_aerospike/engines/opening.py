"""From a connection string, or a caller's client, to an engine."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import aerospike
from aerospike.exception import ClientError
from aerospike_helpers import expressions

from langgraph_aerospike.engines import client_settings
from langgraph_aerospike.engines.aerospike import AerospikeEngine
from langgraph_aerospike.engines.connection import Connection
from langgraph_aerospike.engines.protocol import Engine
from langgraph_aerospike.engines.sqlite import EmbeddedEngine
from langgraph_aerospike.engines.url import EmbeddedAddress, check_namespace, parse_url
from langgraph_aerospike.errors import UsageError

_DEFAULT_TIMEOUT = 10.0
_LONGEST_TIMEOUT = 86_400
# The client hands every stored blob to a deserializer as text, and crashes on one that is not.
_CONVERTS_BYTES = (
    "The client has a `serialization` setting, which the saver cannot work with. Open the saver "
    "with from_conn_string() and without that setting; its own serializer is `serde`."
)


class ConnectionString(NamedTuple):
    """Where to connect, for a saver or store that is to own its connection."""

    url: str
    client_config: Mapping[str, Any] | None


def open_url(
    url: str, timeout: float | None = None, client_config: Mapping[str, Any] | None = None
) -> Engine:
    address = parse_url(url)
    if isinstance(address, EmbeddedAddress):
        return EmbeddedEngine(address.path, _check_timeout(timeout))
    if not isinstance(client_config, Mapping | None):
        raise UsageError("client_config takes a dict of settings for aerospike.client().")
    if client_config and "serialization" in client_config:
        raise UsageError(_CONVERTS_BYTES)
    config = _merged(address.client_config, client_config or {})
    for name in ("policies", "tls"):
        if not isinstance(config.get(name, {}), Mapping):
            raise UsageError(f"In client_config, {name} takes a dict.")
    config = _merged(config, {"policies": client_settings.NEEDED})
    client_settings.check_tls(config)
    connection = Connection(config, _check_timeout(address.timeout if timeout is None else timeout))
    return AerospikeEngine(connection, address.namespace)


def open_engine(
    client: aerospike.Client | ConnectionString, namespace: str, timeout: float | None
) -> Engine:
    if isinstance(client, ConnectionString):
        return open_url(client.url, timeout, client.client_config)
    return open_client(client, namespace, timeout)


def open_client(client: aerospike.Client, namespace: str, timeout: float | None) -> Engine:
    if not (hasattr(client, "is_connected") and client.is_connected()):
        raise UsageError(
            "AerospikeSaver() takes a connected aerospike.Client. "
            "For a URL, call AerospikeSaver.from_conn_string()."
        )
    if _has_serialization(client):
        raise UsageError(_CONVERTS_BYTES)
    # A client does not give up its settings, so a forked child can reuse only its addresses.
    connection = Connection({"hosts": client.get_nodes()}, _check_timeout(timeout), client)
    return AerospikeEngine(connection, check_namespace(namespace))


def _has_serialization(client: aerospike.Client) -> bool:
    """A client does not tell, but only with a serializer does it try to encode a tuple."""
    try:
        client.get_expression_base64(expressions.Eq(expressions.ListBin("any"), [()]).compile())
    except ClientError as error:
        return any(sign in error.args[1] for sign in ("serializer callback", "as_bytes"))
    return True


def _check_timeout(timeout: float | None) -> float:
    if timeout is None:
        return _DEFAULT_TIMEOUT
    if type(timeout) not in (int, float) or not 0 < timeout <= _LONGEST_TIMEOUT:
        raise UsageError(f"timeout takes seconds, above 0 and at most a day, not {timeout!r}.")
    return timeout


def _merged(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in extra.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merged(base[name], value) if nested else value
    return merged
