"""`python -m dragoman`."""

import sys

from dragoman.main import main

if __name__ == "__main__":
    sys.exit(main())
