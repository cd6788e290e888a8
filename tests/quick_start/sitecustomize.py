"""On the PYTHONPATH of most processes that tests start. The wheel and the seeded kills run without it.

A tiny run spends a fifth of its time in the cycle collector, while torch is imported and at the exit.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
