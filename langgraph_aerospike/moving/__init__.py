"""Moving threads and memories in and out. For threads, start reading at `transfer.py`."""
