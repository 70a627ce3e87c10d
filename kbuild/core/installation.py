"""Where kbuild's own files lie."""

from pathlib import Path

PACKAGE_DIR = Path(__file__).parent.parent
# A wheel carries the checkout's templates/ and build.ninja.in inside the package.
IS_CHECKOUT = not (PACKAGE_DIR / "_data").is_dir()
DATA_DIR = PACKAGE_DIR.parent if IS_CHECKOUT else PACKAGE_DIR / "_data"
TEMPLATES_DIR = DATA_DIR / "templates"
