"""Connection strings. No message here repeats text that could be a password."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import aerospike

from langgraph_aerospike.errors import UsageError

_SERVER_FORM = "aerospike://[user:password@]host[:port][,host[:port]...]/namespace[?option=value]"
_EMBEDDED_FORMS = "embedded:///relative.db, embedded:////absolute.db or embedded:// (in memory)"
_HOST = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>\d{1,5}))?")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_AUTH_MODES = {
    "internal": aerospike.AUTH_INTERNAL,
    "external": aerospike.AUTH_EXTERNAL,
    "pki": aerospike.AUTH_PKI,
}
_TLS_FILES = ("tls_cafile", "tls_certfile", "tls_keyfile")
_OPTIONS = (
    "timeout",
    "cluster_name",
    "services_alternate",
    "auth_mode",
    "durable_delete",
    "tls_name",
    *_TLS_FILES,
)


@dataclass(frozen=True)
class ServerAddress:
    """What an aerospike:// URL says."""

    namespace: str
    client_config: dict[str, Any] = field(repr=False)
    timeout: float | None


@dataclass(frozen=True)
class EmbeddedAddress:
    """What an embedded:// URL says. No path means in memory."""

    path: str | None


def parse_url(url: str) -> ServerAddress | EmbeddedAddress:
    scheme, separator, rest = url.strip().partition("://") if isinstance(url, str) else ("",) * 3
    if separator and scheme.lower() == "aerospike":
        return _parse_server(rest)
    if separator and scheme.lower() == "embedded":
        return _parse_embedded(rest)
    raise UsageError(
        "The connection string must start with aerospike:// or embedded://. "
        f"Write {_SERVER_FORM}, or {_EMBEDDED_FORMS}."
    )


def check_namespace(namespace: str) -> str:
    if not (isinstance(namespace, str) and re.fullmatch(r"[\w$-]{1,31}", namespace, re.ASCII)):
        raise UsageError(
            "The namespace is missing or malformed. Give the name of one in the server's "
            "configuration, such as 'test' in aerospike://127.0.0.1:3000/test."
        )
    return namespace


def _parse_embedded(rest: str) -> EmbeddedAddress:
    if not rest:
        return EmbeddedAddress(None)
    if not rest.startswith("/") or rest == "/" or "?" in rest:
        raise UsageError(f"An embedded URL takes a path and no options. Write {_EMBEDDED_FORMS}.")
    return EmbeddedAddress(unquote(rest[1:]))


def _parse_server(rest: str) -> ServerAddress:
    # Splitting at the last @ keeps a password with an unescaped / or @ out of the host.
    login, _, location = rest.rpartition("@")
    location, _, query = location.partition("?")
    hosts, _, namespace = location.partition("/")
    options = _parse_options(query)
    tls_name = (options["tls_name"],) if "tls_name" in options else ()
    config: dict[str, Any] = {"hosts": [_parse_host(host) + tls_name for host in hosts.split(",")]}
    if login:
        user, _, password = login.partition(":")
        config.update(user=unquote(user), password=unquote(password))
    config.update(_client_options(options))
    try:
        timeout = float(options["timeout"]) if "timeout" in options else None
    except ValueError:
        raise UsageError("The URL option timeout takes seconds, as in timeout=2.5.") from None
    return ServerAddress(check_namespace(namespace.removesuffix("/")), config, timeout)


def _parse_host(text: str) -> tuple[str, int]:
    match = _HOST.fullmatch(text.strip())
    if match is None or not 0 < int(match["port"] or 3000) < 65536:
        raise UsageError(
            f"A host or port in the connection string is malformed. Write {_SERVER_FORM}."
        )
    return match["v6"] or match["name"], int(match["port"] or 3000)


def _parse_options(query: str) -> dict[str, str]:
    options = {}
    for pair in filter(None, query.split("&")):
        name, separator, value = pair.partition("=")
        if not separator:
            raise UsageError("A URL option has no value. Write ?option=value&option=value.")
        if name not in _OPTIONS:
            raise UsageError(
                f"Unknown URL option {name!r}. The options are {', '.join(_OPTIONS)}; "
                "prefix and ttl are keywords, and client_config takes anything else."
            )
        options[name] = unquote(value)
    return options


def _client_options(options: Mapping[str, str]) -> dict[str, Any]:
    policies: dict[str, Any] = {}
    config: dict[str, Any] = {"policies": policies}
    if "cluster_name" in options:
        config["cluster_name"] = options["cluster_name"]
    if "services_alternate" in options:
        config["use_services_alternate"] = _choice(options, "services_alternate", _FLAGS)
    if "auth_mode" in options:
        policies["auth_mode"] = _choice(options, "auth_mode", _AUTH_MODES)
    if "durable_delete" in options:
        policies["batch_remove"] = {"durable_delete": _choice(options, "durable_delete", _FLAGS)}
    files = {name.removeprefix("tls_"): options[name] for name in _TLS_FILES if name in options}
    if "tls_name" in options:
        config["tls"] = {"enable": True, **files}
    elif files:
        raise UsageError("TLS files need the URL option tls_name, the name on the certificate.")
    return config


def _choice(options: Mapping[str, str], name: str, choices: Mapping[str, int]) -> int:
    value = options[name].lower()
    if value not in choices:
        raise UsageError(f"The URL option {name} takes one of: {', '.join(choices)}.")
    return choices[value]
