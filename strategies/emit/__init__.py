"""From the expressions of a loop nest to ``vector`` and ``scf`` ops."""
