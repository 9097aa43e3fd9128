# Gives the workers the host's NVIDIA GPUs: docker compose --file compose.yaml --file compose.gpu.yaml …
x-cuda: &cuda
  build: {args: {TORCH_INDEX: "https://pypi.org/simple"}}

services:
  prefect: *cuda
  scheduler: *cuda
  service: *cuda
  worker:
    <<: *cuda
    volumes: [scratch:/tmp]  # Trainings take turns on the GPUs through lock files there.
    shm_size: 1gb  # For NCCL.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  scratch:
