"""The forest's tree growers, on the CPU and on a GPU."""
