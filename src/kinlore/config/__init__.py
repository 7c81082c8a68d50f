"""Study settings: their schema, defaults, presets and files."""
