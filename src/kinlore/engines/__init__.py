"""Connect workers to a coordinator."""
