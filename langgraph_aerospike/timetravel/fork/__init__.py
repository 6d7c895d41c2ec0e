"""Adding to a thread's past: a fork, which `fork.py` plans, or a checkout."""
