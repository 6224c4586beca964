"""MeshGraphNet for flow on triangle meshes. Start at `recipe.py`."""
