"""`./dev demo` and `./dev up`."""
