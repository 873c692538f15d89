# Temporal on PostgreSQL, its UI, Valkey, Belay's workers and the gateway. See docs/production.md.
#
#   BELAY_TOKEN=... docker compose up --build --scale worker=3

x-belay: &belay
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  # Your model's settings and keys, and those of your codec.
  env_file:
    - path: .env
      required: false
  depends_on:
    namespace:
      condition: service_completed_successfully
    valkey:
      condition: service_started

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:-temporal}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first, temporary server answers on its socket alone.
      test: pg_isready --host 127.0.0.1 --username temporal
      interval: 3s
      retries: 40

  schema:
    image: temporalio/admin-tools:1.31.2
    environment:
      SQL_PASSWORD: *password
    entrypoint: [sh, -euc]
    command:
      - |
        sql="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db"
        for pair in temporal:temporal temporal_visibility:visibility; do
          database=$${pair%:*}
          $$sql $$database create
          $$sql $$database setup-schema -v 0.0
          $$sql $$database update-schema -d /etc/temporal/schema/postgresql/v12/$${pair#*:}/versioned
        done
    depends_on:
      postgres:
        condition: service_healthy

  temporal:
    image: temporalio/server:1.31.2
    restart: unless-stopped
    environment:
      BIND_ON_IP: 0.0.0.0
      DB: postgres12
      DB_PORT: 5432
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/belay.yaml
      # The first start fixes this number. To change it, you need a new database.
      NUM_HISTORY_SHARDS: ${NUM_HISTORY_SHARDS:-4}
      POSTGRES_PWD: *password
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
    volumes:
      - ./deploy/temporal.yaml:/etc/temporal/belay.yaml:ro
    ports:
      - 127.0.0.1:7233:7233
    healthcheck:
      test: nc -z 127.0.0.1 7233
      interval: 3s
      retries: 60
    depends_on:
      schema:
        condition: service_completed_successfully

  namespace:
    image: temporalio/admin-tools:1.31.2
    restart: on-failure:20
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [sh, -euc]
    command:
      - >
        temporal operator namespace describe --namespace default ||
        temporal operator namespace create --namespace default --retention 7d
    depends_on:
      temporal:
        condition: service_healthy

  ui:
    image: temporalio/ui:2.52.0
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports:
      - 127.0.0.1:8233:8080
    depends_on:
      temporal:
        condition: service_healthy

  # It carries live text and keeps rate limits. Nothing in it must last, so it has no volume.
  valkey:
    image: valkey/valkey:9
    restart: unless-stopped
    command: [valkey-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-ttl]

  worker:
    <<: *belay
    command: [worker, &app "${BELAY_APP:-examples/pipeline.py}", --json, --metrics, "0.0.0.0:9464"]
    environment:
      BELAY_HEALTH: 8081
      BELAY_REDIS_URL: &redis redis://valkey:6379
      TEMPORAL_ADDRESS: temporal:7233
    # A drain waits for each call that cannot be repeated. Allow your longest, and 35 s more.
    stop_grace_period: 30m35s
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:8081')"
      interval: 15s
      start_period: 30s

  gateway:
    <<: *belay
    command: [serve, --host, 0.0.0.0, --temporal-ui, "http://localhost:8233"]
    environment:
      # The gateway connects with the app's client_options, which hold any codec.
      BELAY_APP: *app
      BELAY_REDIS_URL: *redis
      # With no token the gateway refuses to start. Requiring one here would also block `down`.
      BELAY_TOKEN: ${BELAY_TOKEN:-}
      TEMPORAL_ADDRESS: temporal:7233
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz')"
      interval: 15s
      start_period: 30s

volumes:
  postgres:
