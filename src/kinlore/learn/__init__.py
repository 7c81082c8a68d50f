"""Networks, PPO and imitation. The only package that imports PyTorch."""
