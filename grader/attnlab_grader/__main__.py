import sys

from attnlab_grader.commands.cli import main

sys.exit(main())
