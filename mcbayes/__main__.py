"""`python -m mcbayes`, for when the `mcbayes` script is not on the path."""

from mcbayes.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
