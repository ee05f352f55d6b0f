"""The laws onto which a set flow maps its entities, and the law of one cell of a table."""
