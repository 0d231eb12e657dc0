import sys

from unischema.cli.main import main

sys.exit(main())
