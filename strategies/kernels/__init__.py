"""Strategies that schedule a dispatch's loop nest themselves, and inject the resulting kernel."""
