"""Usage: scripts/submit.sh [spark-submit options] jobs/predict.py MODEL SOURCE --table TABLE [options]"""

from lipreading.cli.main import main
from lipreading.cli.predict import predict

if __name__ == "__main__":
    main(predict)
