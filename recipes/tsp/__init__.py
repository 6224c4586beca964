"""A neural solver for the travelling salesman problem."""
