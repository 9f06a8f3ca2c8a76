"""Render docs/images/<script>.png for the gallery scripts named on the command line, or for all of them."""

import runpy
import sys
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).resolve().parent
GALLERY_DIRECTORY = DOCS_DIRECTORY.parent / "gallery"

if __name__ == "__main__":
    for name in [Path(name).stem for name in sys.argv[1:] or sorted(GALLERY_DIRECTORY.glob("*.py"))]:
        image_path = DOCS_DIRECTORY / "images" / f"{name}.png"
        runpy.run_path(str(GALLERY_DIRECTORY / f"{name}.py"))["chart"].save(image_path, scale_factor=2)
        print(image_path)
