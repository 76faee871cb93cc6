"""A grower that keeps all its work on a GPU. kernels.cu describes how."""
