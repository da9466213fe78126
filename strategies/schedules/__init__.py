"""How a loop nest is distributed, packed, tiled and vectorized."""
