"""`python -m armjit` is the `armjit` command."""

import sys

from armjit.cli import main

sys.exit(main())
