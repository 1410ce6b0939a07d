"""Global search for the modes of a posterior."""
