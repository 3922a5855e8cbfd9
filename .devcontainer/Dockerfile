FROM debian:12-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ git procps python3-venv \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --shell /bin/bash student
USER student

# The course's folder is shared with the host, whose own environment would not run here.
ENV ATTNLAB_SETUP=venv ATTNLAB_ENVIRONMENTS=/home/student/environments
