"""Reads files and datasets as pairs. `registry.FORMATS` maps each extension to its reader."""
