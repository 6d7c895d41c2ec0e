"""Readers of other savers and stores. Each saver's is a `Source`, which `savers.py` defines."""
