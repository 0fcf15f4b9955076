"""Rewrite the generated files, or with --check, fail if any is stale."""

import argparse
import sys
from pathlib import Path

from npu_visa.generate import stale_files


def main() -> None:
    parser = argparse.ArgumentParser("python -m npu_visa.generate", description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing")
    check = parser.parse_args().check
    if not Path("visa/native/generated").is_dir():
        sys.exit(f"run {parser.prog} from the root of the repository")
    stale = stale_files(Path())
    if check and stale:
        sys.exit(f"stale: {', '.join(map(str, stale))}; run {parser.prog}")
    for path, text in stale.items():
        path.write_text(text, encoding="utf-8")
        print(f"wrote {path}")


if __name__ == "__main__":
    main()
