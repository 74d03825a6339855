# A Prefect server on PostgreSQL, a Dask scheduler and workers. From the repository's root:
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) PREFECT_PASSWORD=$(openssl rand -hex 16)
#   export CTM_USER=$(id -u):$(id -g)
#   docker compose -f infra/compose.yaml up --build --detach
#   docker compose -f infra/compose.yaml run --rm ctm \
#       ctm run examples/bmi.toml --address tcp://scheduler:8786
#
# Keep both passwords: the database remembers the first. Prefect's UI is published on loopback
# only, at http://127.0.0.1:4200 (log in with ctm:PREFECT_PASSWORD). Nothing else is published.
name: ctmflow

x-ctmflow: &ctmflow
  image: ctmflow
  pull_policy: never
  init: true
  user: ${CTM_USER:-1000:1000}

x-folder: &folder
  # Workers write the results, so they and the driver see this folder at the same path.
  - ${CTM_FOLDER:-..}:/analysis

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 12
    restart: unless-stopped

  prefect:
    <<: *ctmflow
    build:
      context: ..
      dockerfile: infra/Dockerfile
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200", --analytics-off]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ctm:${PREFECT_PASSWORD:?choose a password}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    ports:
      - 127.0.0.1:4200:4200
    networks: [default, database]
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:4200/api/health")
      interval: 5s
      start_period: 120s
    restart: unless-stopped

  scheduler:
    <<: *ctmflow
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    restart: unless-stopped

  worker:
    <<: *ctmflow
    command:
      - dask
      - worker
      - tcp://scheduler:8786
      - --nthreads=1
      # Such as 4GB, or 0 for no limit. Dask's default is the host's memory divided by its cores.
      - --memory-limit=${CTM_WORKER_MEMORY:-0}
      - --no-dashboard
    volumes: *folder
    deploy:
      replicas: ${CTM_WORKERS:-2}
    depends_on: [scheduler]
    restart: unless-stopped

  ctm:
    <<: *ctmflow
    profiles: [driver]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ctm:${PREFECT_PASSWORD}
    volumes: *folder
    depends_on:
      prefect:
        condition: service_healthy
      worker:
        condition: service_started

networks:
  database:
    internal: true

volumes:
  postgres:
