"""The entry point of cld-llm, which needs more libraries than the rest of the package."""

import sys


def main() -> None:
    try:
        from .command import run
    except ModuleNotFoundError as error:
        sys.exit(f"cld-llm: {error}. Install the package with its extra, as cld[llm]")
    run()


if __name__ == "__main__":
    main()
