# See docs/deployment.md. Both passwords come from the environment, or from a file .env beside this one.
name: wavelocus

x-common: &common
  image: wavelocus
  build: {context: .., dockerfile: docker/Dockerfile}
  init: true
  restart: unless-stopped

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, as docs/deployment.md shows}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 30

  prefect:
    <<: *common
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: wavelocus:${WAVELOCUS_PASSWORD:?set WAVELOCUS_PASSWORD, as docs/deployment.md shows}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: ""
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_REGISTER_BLOCKS_ON_START: "false"
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/wavelocus/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 60

  # A scheduler runs any code sent to it. Never publish its ports.
  scheduler:
    <<: *common
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "127.0.0.1:0", --no-dashboard]

  worker:
    <<: *common
    command: [dask, worker, "tcp://scheduler:8786", --host, 0.0.0.0, --nthreads, "1",
              --memory-limit, "0",  # Dask's default is one core's share of the memory, and it kills a worker beyond that.
              --dashboard-address, "127.0.0.1:0", --no-dashboard]
    environment:  # Keep freed memory for the next array. Dask's default gives it back, at half the speed.
      MALLOC_TRIM_THRESHOLD_: "268435456"
      MALLOC_MMAP_THRESHOLD_: "33554432"
    volumes: [store:/store]
    deploy: {replicas: 2}
    depends_on: [scheduler]

  service:
    <<: *common
    command: [wavelocus, up, schedules.yaml, --scheduler, "tcp://scheduler:8786"]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: wavelocus:${WAVELOCUS_PASSWORD}
      WAVELOCUS_NOTIFY: ${WAVELOCUS_NOTIFY:-}
    volumes: [store:/store, "${WAVELOCUS_WORK:-./work}:/work"]
    stop_grace_period: 1m
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_started}

volumes:
  database:
  store:
