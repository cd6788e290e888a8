"""On the PYTHONPATH of most processes that tests start. The wheel and the seeded kills run without it.

A tiny run spends a tenth of its time in the cycle collector, mostly while torch is imported.
"""

import gc

gc.set_threshold(50_000)
