"""All-atom structure prediction."""
