"""What lies at a URL: our saver and store under a prefix, or another's database."""

from langgraph_aerospike.locations.diagnosis import Finding, diagnose
from langgraph_aerospike.locations.exports import Export
from langgraph_aerospike.locations.imports import Import
from langgraph_aerospike.locations.location import Location
from langgraph_aerospike.locations.others import SetNames
from langgraph_aerospike.locations.urls import URL_FORMS

__all__ = ["URL_FORMS", "Export", "Finding", "Import", "Location", "SetNames", "diagnose"]
