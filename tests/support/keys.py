"""With TEST_WITH_KEYS=1, a saver or store that is given no key gets one, in every process."""

import os

from langgraph_aerospike import options

KEY, OTHER_KEY = b"k" * 32, bytes(range(32))

if os.environ.get("TEST_WITH_KEYS"):
    _checked = options.encryption_keys
    options.encryption_keys = lambda given: _checked(given or [KEY])
