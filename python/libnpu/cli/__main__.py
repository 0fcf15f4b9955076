import sys

from libnpu.cli import main

sys.exit(main())
