"""This has moved to `timetravel`."""

from langgraph_aerospike.timetravel.inert import InertSerializer

__all__ = ["InertSerializer"]
