"""check_kernel: a verdict on anybody's kernel. docs/kernels.md says how it is reached."""
