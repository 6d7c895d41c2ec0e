"""Log, branches, diff and fork, on a compiled graph or on stored data alone."""
