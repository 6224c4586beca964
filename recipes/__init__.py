"""The built-in recipes, installed as `launcher_recipes`."""
