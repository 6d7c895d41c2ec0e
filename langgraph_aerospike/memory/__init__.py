"""Long-term memories: what the items of a map mean to LangGraph's store.

Each namespace is one map of `storage/`, so a memory and its vectors change in one commit.
`items.py` has the layout. Start reading at `repository.py`.
"""
