"""Threads as records, on any engine. docs/layout.md has the picture.

A thread is an ordered map of items: checkpoints, pending writes and transcript entries.
The newest items sit in a log inside the *thread record*, the only record that ever
changes. Older items and large values sit in immutable *parts*. Every change uploads its
parts and then swaps the thread record, so it is seen whole or not at all.
"""
