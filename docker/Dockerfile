# One image for the Prefect server, the Dask scheduler and workers, and wavelocus itself.
FROM python:3.11-slim

# For CUDA, build with --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu

COPY constraints.txt /source/
# PyTorch's index lacks the pinned versions of torch's dependencies, so those come from PyPI with the rest.
RUN pip install --no-cache-dir --constraint /source/constraints.txt --index-url "$TORCH_INDEX" --no-deps torch
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[s3]' \
    && useradd --create-home --uid 1000 wavelocus \
    && install --directory --owner wavelocus /store /work

USER wavelocus
WORKDIR /work
ENV WAVELOCUS_STORE=/store DO_NOT_TRACK=1
CMD ["wavelocus", "--help"]
