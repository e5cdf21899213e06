"""The tools and the reward, and two servers for them. Only `nemo` needs more than the standard library."""
