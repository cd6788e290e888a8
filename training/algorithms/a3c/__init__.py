"""A3C: workers that each play one environment and update shared parameters without a lock."""
