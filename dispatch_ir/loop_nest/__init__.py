"""A dispatch as one loop nest over scalar expressions: the form that kernels are scheduled in."""
