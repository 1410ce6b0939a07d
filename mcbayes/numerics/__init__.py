"""Pure array algorithms."""
