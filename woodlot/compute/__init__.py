"""GPUs, clusters and actors, and the executors that run on them."""
