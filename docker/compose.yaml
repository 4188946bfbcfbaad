# CORPUS=/path/to/videos docker compose -f docker/compose.yaml run --rm extract /corpus /data/dataset
# CORPUS=/path/to/videos docker compose -f docker/compose.yaml run --rm trainer train /data/dataset /data/run
name: lipreading

x-node: &node
  build: { context: .., dockerfile: docker/Dockerfile, target: spark }
  init: true # a service that overrides the entrypoint loses the image's tini
  volumes:
    - data:/data
    - ${CORPUS:?set CORPUS to the directory that holds the videos}:/corpus:ro

services:
  master:
    <<: *node
    command: spark-class org.apache.spark.deploy.master.Master --host master --port 7077
    # Spark's ports take jobs from anyone, so only the status page is published, and only to this machine.
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *node
    command: spark-class org.apache.spark.deploy.worker.Worker spark://master:7077 --cores 2 --work-dir /tmp/spark-work
    depends_on: [master]
    deploy: { replicas: 2 }

  extract:
    <<: *node
    profiles: [jobs]
    depends_on: [worker]
    # Executors call the driver back, and a one-off container has no name that they could look up.
    entrypoint:
      - /opt/source/docker/entrypoint.sh
      - bash
      - -c
      - >-
        exec /opt/source/scripts/submit.sh --master spark://master:7077 --conf spark.driver.host="$$(hostname -i)"
        /opt/source/jobs/extract.py "$$@"
      - extract
    command: ["--help"]

  trainer:
    <<: *node
    build: { context: .., dockerfile: docker/Dockerfile, target: trainer }
    profiles: [jobs]
    entrypoint: [/opt/source/docker/entrypoint.sh, lipreading]
    command: doctor
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  data:
