services:
  sandbox:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: slurm-gpu-sandbox
    init: true
    stop_grace_period: 1m
