# Two images from one file. Build from the checkout:
#   docker build -f docker/Dockerfile --target spark -t lipreading-spark .
#   docker build -f docker/Dockerfile --target trainer -t lipreading-trainer .

FROM python:3.14-slim-bookworm AS base
ENV PATH=/opt/lipreading/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PYSPARK_PYTHON=/opt/lipreading/bin/python \
    SPARK_HOME=/opt/lipreading/lib/python3.14/site-packages/pyspark
# Spark's scripts call ps, and the entry point needs nss_wrapper. Java's package links into man1, which a slim image may lack.
# A new named volume takes the owner of the directory that it is mounted on.
RUN apt-get update -qq \
    && apt-get install -qq --no-install-recommends libnss-wrapper procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir -p /usr/share/man/man1 \
    && useradd --create-home --uid 1000 lipreading \
    && install -d -o lipreading -g lipreading /data
COPY . /opt/source
# COPY keeps the checkout's modes, and a pod may run under any UID.
RUN chmod -R a+rX /opt/source
WORKDIR /data
# tini reaps the processes that a killed Python worker leaves. With -s it also works below another init.
ENTRYPOINT ["tini", "-s", "--", "/opt/source/docker/entrypoint.sh"]

# A driver's or executor's pod on Kubernetes, or any node of a standalone cluster. pip's PySpark is the whole of Spark.
FROM base AS spark
RUN /opt/source/scripts/setup.sh /opt/lipreading align,litert && rm -rf /var/lib/apt/lists/*
USER 1000
CMD ["lipreading", "doctor"]

# CUDA comes as pip packages, so the host needs only NVIDIA's driver and container toolkit.
FROM base AS trainer
RUN /opt/source/scripts/setup.sh /opt/lipreading align,gpu,serve && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
CMD ["lipreading", "doctor"]
