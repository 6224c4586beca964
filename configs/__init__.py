"""Presets and launch files, installed as `launcher_configs`."""
