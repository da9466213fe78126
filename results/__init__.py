"""Storing trials, and answering from them."""
