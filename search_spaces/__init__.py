"""The legal knobs of each strategy, and where its search starts."""
