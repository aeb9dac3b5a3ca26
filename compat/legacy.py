"""Legacy mode: old cache names and calls on new releases, for code that one cannot edit.

python -m kvcompat.legacy [--written-for RELEASE] [--packages NAMES] [--report] (SCRIPT | -m MODULE) [ARGUMENTS...]
"""

from .shims.legacy import LegacyError, Use, adapt, disable, enable, uses

__all__ = ["LegacyError", "Use", "adapt", "disable", "enable", "uses"]

if __name__ == "__main__":
    from .shims.legacy._command import main

    main()
