"""Read how studies and hosts stand."""
