"""One batched environment interface, and its adapters."""
