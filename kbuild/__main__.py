import sys

from kbuild.cli.main import main

sys.exit(main())
