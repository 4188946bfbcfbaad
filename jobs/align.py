"""Usage: scripts/submit.sh [spark-submit options] jobs/align.py SOURCE TABLE [options]"""

from lipreading.cli.align import align
from lipreading.cli.main import main

if __name__ == "__main__":
    main(align)
