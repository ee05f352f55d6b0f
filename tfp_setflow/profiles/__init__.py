"""Summaries of sets that need no network, and what is learned from them."""
