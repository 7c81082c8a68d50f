"""The code that runs each kind of unit in a slot."""
