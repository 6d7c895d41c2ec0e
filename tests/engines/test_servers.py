"""The tests' own way of starting a server. A stand-in plays the container."""

import pytest

from tests.support import servers


class DyingContainer:
    def __init__(self, image):
        self.ports, self.status = {}, "created"
        self._statuses = iter(["running", "exited"])

    def with_volume_mapping(self, *arguments):
        return self

    with_command = __enter__ = with_volume_mapping

    def __exit__(self, *exception):
        pass

    def reload(self):
        self.status = next(self._statuses)

    def get_logs(self):
        return b"starting\n", b"CRITICAL (config): 1024 system file descriptors not enough\n"


def test_a_server_that_exits_in_its_container_shows_its_log(monkeypatch):
    monkeypatch.setattr("testcontainers.core.container.DockerContainer", DyingContainer)
    with pytest.raises(RuntimeError, match="file descriptors not enough"), servers.container():
        pass
