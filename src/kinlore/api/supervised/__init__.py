"""Train many supervised models on the same workers, and price the hardware."""
