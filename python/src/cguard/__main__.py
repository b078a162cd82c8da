import sys

from cguard.cli import main

sys.exit(main())
