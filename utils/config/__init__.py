"""The options: their schema, their resolution and their YAML form."""
