"""What the public functions and the command line do."""
