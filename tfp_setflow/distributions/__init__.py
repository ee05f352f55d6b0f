"""The base distribution of a set flow, and the law of the sets that it generates."""
