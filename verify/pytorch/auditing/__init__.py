"""`audit`: each op of a real run, held to the bounds of `check_kernel`."""
