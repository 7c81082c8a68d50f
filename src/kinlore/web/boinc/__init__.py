"""The BOINC project: their protocol, in front of the same coordinator."""
