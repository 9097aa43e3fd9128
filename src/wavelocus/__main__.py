"""``python -m wavelocus``, for an installation whose scripts directory is not in ``PATH``."""

from wavelocus.cli import main

if __name__ == "__main__":
    main()
