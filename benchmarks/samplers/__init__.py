"""Compares ways to propose configs, on recorded trials and live."""
