"""The app that a BOINC client runs: a small launcher, and the worker that it unpacks."""
