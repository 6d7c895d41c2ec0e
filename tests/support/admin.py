"""The server's own view of the sets and indexes under a prefix, and their removal."""

import aerospike

from langgraph_aerospike.engines.url import parse_url

PRIMARY_ENTRY = 64
SECONDARY_ENTRY = 21


def _fields(text, separator):
    return dict(field.split("=", 1) for field in text.split(separator) if "=" in field)


class Admin:
    def __init__(self, url):
        address = parse_url(url)
        self.config, self.namespace = address.client_config, address.namespace
        self.client = aerospike.client(self.config)

    def info(self, command):
        """Return each node's answer."""
        return [(answer or "").strip() for _, answer in self.client.info_all(command).values()]

    def statistic(self, name):
        return sum(int(_fields(a, ";")[name]) for a in self.info(f"namespace/{self.namespace}"))

    def records(self, prefix):
        return sum(int(row["objects"]) for row in self._rows("sets/", prefix))

    def data_bytes(self, set_name):
        rows = self._rows("sets/", set_name.rpartition("_")[0])
        return sum(int(row["data_used_bytes"]) for row in rows if row["set"] == set_name)

    def stored_bytes(self, prefix):
        """Data and index entries, without the fixed 16 MiB that each index starts with."""
        data = sum(int(row["data_used_bytes"]) for row in self._rows("sets/", prefix))
        entries = sum(
            int(_fields(answer, ";")["entries"])
            for name in self._indexes(prefix)
            for answer in self.info(f"sindex-stat:ns={self.namespace};indexname={name}")
        )
        return data + PRIMARY_ENTRY * self.records(prefix) + SECONDARY_ENTRY * entries

    def drop(self, prefix):
        for name in {row["set"] for row in self._rows("sets/", prefix)}:
            self.client.truncate(self.namespace, name, 0)
        for name in self._indexes(prefix):
            command = f"sindex-delete:ns={self.namespace};indexname={name}"
            self.client.info_random_node(command)

    def _indexes(self, prefix):
        return {row["indexname"] for row in self._rows("sindex-list:ns=", prefix)}

    def _rows(self, command, prefix):
        lines = [
            line for answer in self.info(command + self.namespace) for line in answer.split(";")
        ]
        rows = [_fields(line, ":") for line in lines if line]
        return [row for row in rows if row["set"].startswith(prefix + "_")]
