"""The same work on this saver and its peers. docs/performance.md has the method."""
