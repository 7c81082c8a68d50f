"""The validator: check results, and take back those that prove false."""
