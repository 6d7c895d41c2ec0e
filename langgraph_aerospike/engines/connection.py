"""One Aerospike client per process, and the rules for what to do when a request fails."""

import ctypes
import logging
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import aerospike
from aerospike.exception import AerospikeError

from langgraph_aerospike.engines import codes
from langgraph_aerospike.engines.protocol import FullError
from langgraph_aerospike.errors import RefusedError, SaverError, UnavailableError, UsageError
from langgraph_aerospike.runtime import Backoff, Mutex, ProcessAware, telemetry

logger = logging.getLogger("langgraph_aerospike")

T = TypeVar("T")
Policy = dict[str, Any]


class Connection(ProcessAware):
    """Runs requests on this process's client, retrying them until the deadline."""

    def __init__(
        self, config: Mapping[str, Any], timeout: float, client: aerospike.Client | None = None
    ) -> None:
        self.timeout = timeout
        # A silent node uses up a third of the deadline, which leaves time to try its successor.
        self.attempt_seconds = timeout / 3
        self.disruptions = 0
        self.owns_client = client is None
        self.hosts = ", ".join(f"{host[0]}:{host[1]}" for host in config["hosts"])
        self.seed = config["hosts"][0]
        self._config = {
            "validate_keys": True,
            # The circuit breaker would go on failing requests after a node is back.
            "max_error_rate": 0,
            "connect_timeout": _milliseconds(min(1.0, timeout)),
            **config,
        }
        self._first_limits = self._limits(timeout)
        self._opening = Mutex()
        self._closed = False
        try:
            self._client: aerospike.Client | None = client or aerospike.client(self._config)
        except AerospikeError as error:
            raise self._opening_error(error) from error
        self.watch_os_forks()

    def run(
        self,
        request: Callable[[aerospike.Client, Policy], T],
        if_in_doubt: Callable[[aerospike.Client, Policy], T] | None = None,
    ) -> T:
        """Call `request` with the client and its time limits, until it is answered.

        Once a connection has broken, `if_in_doubt` is called in its place.
        """
        started = time.monotonic()
        limits = self._first_limits
        backoff = None
        while True:
            try:
                result = request(self._client or self._reopen(), limits)
            except AerospikeError as error:
                code = error.args[0]
                is_broken = code in codes.BROKEN or is_in_doubt(error)
                if is_broken:
                    self.disruptions += 1
                    request = if_in_doubt or request
                elif code not in codes.BUSY:
                    raise self._refusal(error) from error
                telemetry.count_retry(code)
                level = logging.WARNING if is_broken and not backoff else logging.DEBUG
                logger.log(level, "Retrying a request to %s: %s", self.hosts, _reason(error))
                backoff = backoff or Backoff(started + self.timeout, first=0.005, longest=0.25)
                if not backoff.pause():
                    if code in codes.REFUSALS:
                        raise self._refusal(error) from error
                    raise UnavailableError(
                        f"Aerospike at {self.hosts} did not serve a request within "
                        f"{self.timeout:g} s: {_reason(error)}. Check the server and the "
                        "network, then repeat the call, or raise `timeout`."
                    ) from error
                limits = self._limits(backoff.deadline - time.monotonic())
            else:
                if backoff:
                    logger.info("Aerospike at %s answers again", self.hosts)
                return result

    def client(self) -> aerospike.Client:
        """Return this process's client, for a request that is not worth retrying."""
        return self._client or self._reopen()

    def close(self) -> None:
        # The client closes with its last reference. Closing it here would free memory
        # under a request in another OS thread, and a caller's client is not ours to close.
        self._closed = True
        self._client = None

    def after_os_fork(self, *, in_child: bool) -> None:
        if not in_child:
            return
        # The inherited client shares its sockets with the parent, and freeing it would
        # wait for OS threads that do not exist here. It has to outlive the interpreter.
        if self._client is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._client))
        self._client = None
        self._opening = Mutex()

    def _reopen(self) -> aerospike.Client:
        if self._closed:
            raise UsageError(
                "The saver or store is closed. Use it inside its `with` block, or open another."
            )
        with self._opening:
            if self._client is None:
                logger.info("Reconnecting to %s in a forked process", self.hosts)
                self._client = aerospike.client(self._config)
            return self._client

    def _limits(self, remaining: float) -> Policy:
        return {
            "total_timeout": _milliseconds(remaining),
            "socket_timeout": _milliseconds(min(remaining, self.attempt_seconds)),
            "max_retries": 0,
            # Hang up at once. A server drops a request whose sender has gone, whereas a frozen
            # node would apply it on waking, over all that was written in the meantime.
            "timeout_delay": 0,
        }

    def _opening_error(self, error: AerospikeError) -> SaverError:
        code = error.args[0]
        if code == codes.BAD_CLIENT_SETTING:
            return UsageError(f"The client rejected its settings: {_reason(error)}. Correct them.")
        # Positive codes are the server's own, so it is running.
        if code in codes.REFUSALS or (code > 0 and code not in {*codes.BROKEN, *codes.BUSY}):
            return self._refusal(error)
        if code == codes.CLIENT_FAILED and (found := self._other_cluster()):
            return UsageError(
                f"Aerospike at {self.hosts} is the cluster {found!r}, not "
                f"{self._config['cluster_name']!r}. Correct the address or cluster_name."
            )
        if code == codes.TLS_FAILED:
            return UsageError(
                f"The client cannot use its TLS files: {_reason(error)}. Check that tls_cafile, "
                "tls_certfile and tls_keyfile name readable PEM files."
            )
        if self._config.get("tls", {}).get("enable") and self._seed_listens():
            cure = (
                "The port is open, but TLS failed. Check that it is the server's tls-port, that "
                "tls_name is the name on its certificate, that tls_cafile holds the signer's, "
                "and whether the server needs a tls_certfile."
            )
        else:
            cure = (
                "Check the address and whether the server needs TLS, start a server (docker "
                "compose up -d --wait), or use embedded:///checkpoints.db, which needs none."
            )
        return UnavailableError(f"Cannot reach Aerospike at {self.hosts}: {_reason(error)}. {cure}")

    def _seed_listens(self) -> bool:
        """The client has one code for a closed port and for a failed handshake."""
        try:
            socket.create_connection(self.seed[:2], min(1.0, self.timeout)).close()
        except OSError:
            return False
        return True

    def _other_cluster(self) -> str | None:
        """The client does not say that the cluster's name is wrong, so ask without one."""
        config = dict(self._config)
        if not (wanted := config.pop("cluster_name", None)):
            return None
        try:
            answer = aerospike.client(config).info_random_node("cluster-name")
        except AerospikeError:
            # Then the name is not the cause, and the first error is reported.
            return None
        found = answer.partition("\t")[2].strip()
        return None if found == wanted else found

    def _refusal(self, error: AerospikeError) -> RefusedError:
        text = codes.REFUSALS.get(error.args[0], "see the server's log")
        message = f"Aerospike at {self.hosts} refused: {text} ({_reason(error)})."
        return FullError(message) if error.args[0] in codes.FULL else RefusedError(message)


def code_of(refusal: RefusedError) -> int | None:
    """Return the result code for which `Connection.run` raised."""
    return refusal.__cause__.args[0] if refusal.__cause__ else None


def is_in_doubt(error: AerospikeError) -> bool:
    """Return whether a write may have been applied, whatever the error's code says.

    A dynamic configuration can make the client resend by itself, and report only the last answer.
    """
    # Not the attribute `in_doubt`: the client sets that on the class, for all OS threads.
    return error.args[4:5] == (True,)


def _reason(error: AerospikeError) -> str:
    # Further lines only repeat the code, for the one attempt that the client made.
    summary, *_ = str(error.args[1]).partition("\nsub-errors:")
    return f"{summary}, error {error.args[0]}"


def _milliseconds(seconds: float) -> int:
    # To the client, zero means no limit.
    return max(1, int(seconds * 1000))
