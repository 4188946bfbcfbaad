"""Usage: scripts/submit.sh [spark-submit options] jobs/extract.py SOURCE DATASET [options]"""

from lipreading.cli.extract import extract
from lipreading.cli.main import main

if __name__ == "__main__":
    main(extract)
