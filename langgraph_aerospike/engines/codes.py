"""The result codes of the server and the client, and what each means for a request."""

# The client's type stubs leave out many of its exception classes.
# mypy: disable-error-code="attr-defined"

from typing import cast

from aerospike import exception
from aerospike.exception import AerospikeError


def _codes(*kinds: type[AerospikeError]) -> list[int]:
    return [cast(int, kind.code) for kind in kinds]


OK = 0
NOT_FOUND, FILTERED_OUT = _codes(exception.RecordNotFound, exception.FilteredOut)
SOME_ROWS_FAILED, NO_RESPONSE = _codes(exception.BatchFailed, exception.NoResponse)
BAD_CLIENT_SETTING, QUERY_QUEUE_FULL = _codes(exception.ParamError, exception.QueryQueueFull)
FORBIDDEN, BATCH_TOO_LARGE = _codes(exception.ForbiddenError, exception.BatchMaxRequestError)
CLIENT_FAILED, TLS_FAILED = _codes(exception.ClientError, exception.TLSError)
FULL = frozenset(_codes(exception.ServerFull, exception.IndexOOM))
# The client has no exception classes for these.
_SESSION_EXPIRED = 66
_ENTERPRISE_ONLY = 25
_LDAP_LOGIN_REFUSED = 93
_LDAP_BROKEN = (90, 91, 92, 94)

BUSY = {
    cast(int, kind.code): reason
    for kind, reason in [
        (exception.NoMoreConnectionsError, "no free connection"),
        (exception.RecordBusy, "hot key"),
        (exception.RecordGenerationError, "written meanwhile"),
        (exception.DeviceOverload, "device overload"),
        (exception.BatchQueueFullError, "batch queue full"),
        (exception.IndexNotFound, "index not there yet"),
        (exception.IndexNotReadable, "index still building"),
        (exception.QueryQueueFull, "too many queries"),
        (exception.QuotaExceeded, "this second's quota is spent"),
        (exception.NotAuthenticated, "not logged in"),
    ]
} | {_SESSION_EXPIRED: "the login has expired"}
"""The request was certainly not applied, and may be served soon."""

BROKEN = frozenset(
    _codes(
        exception.BatchFailed,
        exception.NoResponse,
        exception.MaxErrorRateExceeded,
        exception.MaxRetriesExceeded,
        exception.ConnectionError,
        exception.TLSError,
        exception.InvalidNodeError,
        exception.ClientError,
        exception.ServerError,
        exception.ClusterChangeError,
        exception.TimeoutError,
        exception.ClusterError,
        exception.ScanAbortedError,
        exception.NamespaceNotFound,
        exception.QueryAbortedError,
        exception.QueryTimeout,
        exception.QueryError,
    )
)
"""A connection was lost or the cluster is changing. A write may have been applied."""

REFUSALS = {
    code: advice
    for codes, advice in [
        (FULL, "the server is full. Add storage or memory, or delete threads or memories"),
        (
            _codes(exception.RecordTooBig),
            "a record is over max-record-size. Set that to its default, 1M, or more",
        ),
        (
            [FORBIDDEN],
            "writes are forbidden. Check that the nodes' clocks agree and, for a TTL, that "
            "nsup-period is above 0",
        ),
        (
            [_ENTERPRISE_ONLY],
            "the feature needs Enterprise Edition. Remove durable_delete or compress from "
            "the client's settings",
        ),
        (
            _codes(exception.SecurityNotSupported, exception.SecurityNotEnabled),
            "this server has no users. Remove the user and password from the settings",
        ),
        (
            _codes(
                exception.InvalidUser,
                exception.InvalidPassword,
                exception.ExpiredPassword,
                exception.InvalidCredential,
                exception.NotAuthenticated,
                exception.NotWhitelisted,
            ),
            "the login was refused. Check the user and password",
        ),
        (
            _codes(exception.RoleViolation),
            "the user lacks a privilege. It needs read-write, and missing indexes need "
            "one run of setup() by a user with sindex-admin",
        ),
        ([_LDAP_LOGIN_REFUSED], "LDAP refused the login. Check the user and password"),
        (
            _LDAP_BROKEN,
            "it cannot ask LDAP. Check the ldap section of the server's configuration, or use "
            "auth_mode=internal",
        ),
        (
            _codes(exception.SecuritySchemeNotSupported),
            "it does not offer this way of logging in. Check auth_mode",
        ),
        ([_SESSION_EXPIRED], "the login has expired. Check the user and password"),
        (_codes(exception.BatchDisabledError), "batches are off. Raise batch-index-threads"),
        (_codes(exception.QuotaExceeded), "the user's quota is spent. Raise it"),
        (
            _codes(exception.IndexNameMaxCount),
            "the namespace has its 256 indexes. Drop those of unused prefixes",
        ),
    ]
    for code in codes
}
"""The server would say the same again. Those that are also `BUSY` are retried first."""


_REASONS = BUSY | {NO_RESPONSE: "no answer"}


def failure(code: int) -> AerospikeError:
    """Make the error that the client would raise, for a code that it only returned."""
    return AerospikeError(code, _REASONS.get(code, "request failed"))
