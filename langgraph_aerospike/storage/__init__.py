"""Named, ordered maps of bytes, on any engine. docs/architecture.md has the picture.

Each map is called a *thread*, after its first use. Its newest items sit in a log inside the
*thread record*, the only record that ever changes. Older items and large values sit in immutable
*parts*. A change uploads its parts and then swaps the thread record, so it is seen whole or not
at all. This room does not know what the items mean. Start reading at `database.py`.
"""
