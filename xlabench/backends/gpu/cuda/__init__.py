"""From a task to CUDA C++ and cuBLAS calls."""
