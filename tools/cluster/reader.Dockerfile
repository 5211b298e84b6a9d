# The image of the pods that read datasets in tests and in the demo.
FROM docker.io/library/debian:bookworm-slim
RUN apt-get update -qq \
 && apt-get install -qq -y --no-install-recommends python3 python3-lmdb \
 && rm -rf /var/lib/apt/lists/*
COPY content.py epochs.py /opt/harness/
ENV PYTHONPATH=/opt PYTHONUNBUFFERED=1
