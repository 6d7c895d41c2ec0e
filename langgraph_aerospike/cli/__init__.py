"""The `langgraph-aerospike` command: arguments in, tables and trees out."""
