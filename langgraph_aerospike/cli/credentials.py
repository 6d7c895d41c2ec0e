"""This has moved to `timetravel`."""

from langgraph_aerospike.timetravel.credentials import masked

__all__ = ["masked"]
