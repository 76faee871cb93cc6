"""GPU discovery, leases and self-checks, the choice of engine, and the GPU executor."""
