"""`python -m xlabench`."""

import sys

from xlabench.cli import main

sys.exit(main())
