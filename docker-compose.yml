# Copy .env.example to .env, set its two passwords, and run `docker compose up -d`. See docs/operations.md.

x-locked: &locked
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # rotates by itself

x-preceptor: &preceptor
  <<: *locked
  build: {context: ., dockerfile: docker/Dockerfile, target: service}
  init: true
  networks: [stores]
  environment:
    PRECEPTOR_DATABASE_URL: postgresql://preceptor@postgres:5432/preceptor
    PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:?set it in .env}
    PRECEPTOR_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379
    PRECEPTOR_CORS_ORIGINS: ${PRECEPTOR_CORS_ORIGINS:-}
    PRECEPTOR_DATABASE_TIMEOUT: ${PRECEPTOR_DATABASE_TIMEOUT:-}
    PRECEPTOR_CLIENT_TIMEOUT: ${PRECEPTOR_CLIENT_TIMEOUT:-}
    PRECEPTOR_QUEUE_LIMIT: ${PRECEPTOR_QUEUE_LIMIT:-}
    PRECEPTOR_KEY_RATE: ${PRECEPTOR_KEY_RATE:-}
    PRECEPTOR_TOKEN_RATE: ${PRECEPTOR_TOKEN_RATE:-}

x-checked: &checked
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 30s

services:
  postgres:
    <<: *locked
    image: postgres:17-bookworm
    user: postgres
    # Terse errors keep a clashing row's values, and so pseudonyms, out of Postgres's own log.
    # Filling each new write-ahead file with zeros would hold every commit up for some 40 ms.
    command: postgres -c shared_buffers=512MB -c max_wal_size=4GB -c wal_init_zero=off -c log_error_verbosity=terse
    environment:
      POSTGRES_USER: preceptor
      POSTGRES_PASSWORD: *postgres-password
      PGUSER: preceptor
    tmpfs: ["/tmp:mode=1777", "/var/run/postgresql:mode=1777"]
    shm_size: 256mb
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [stores]
    restart: unless-stopped
    stop_grace_period: 1m
    healthcheck:
      <<: *checked
      test: [CMD, pg_isready, --quiet, --host, 127.0.0.1, --port, "5432"]

  redis:
    <<: *locked
    image: redis:7.4-alpine
    user: redis
    # Only a cache, so nothing is saved.
    command:
      [redis-server, --port, "6379", --requirepass, "${REDIS_PASSWORD}", --save, "",
       --maxmemory, 512mb, --maxmemory-policy, allkeys-lru]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    networks: [stores]
    restart: unless-stopped
    healthcheck:
      <<: *checked
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]

  migrate:
    <<: *preceptor
    command: [sh, /etc/preceptor/migrate.sh]
    volumes: ["monitor:/var/lib/monitor"]
    depends_on:
      postgres: {condition: service_healthy}

  service:
    <<: *preceptor
    command: [preceptor, serve, --host, 0.0.0.0, --port, "8000", --workers, "${WORKERS:-1}"]
    deploy:
      replicas: ${REPLICAS:-2}
    networks: [stores, front]
    restart: unless-stopped
    stop_grace_period: 30s  # it drains for up to 20
    depends_on:
      migrate: {condition: service_completed_successfully}
      redis: {condition: service_started}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=3)"]

  proxy:
    <<: *locked
    build: {context: ., dockerfile: docker/Dockerfile, target: proxy}
    command: [sh, /etc/preceptor/proxy.sh]
    environment:
      PRECEPTOR_CORS_ORIGINS: ${PRECEPTOR_CORS_ORIGINS:-}
    ports: ["${PROXY_ADDRESS:-127.0.0.1:8000}:8080"]
    networks: [front]
    restart: unless-stopped
    depends_on:
      service: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]

  prometheus:
    <<: *locked
    build: {context: ., dockerfile: docker/Dockerfile, target: prometheus}
    entrypoint: [prometheus]
    command:
      - --config.file=/etc/preceptor/prometheus.yml
      - --web.listen-address=0.0.0.0:9090
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=180d
    volumes: ["monitor:/var/lib/monitor:ro", "prometheus:/prometheus"]
    ports: ["${PROMETHEUS_ADDRESS:-127.0.0.1:9090}:9090"]
    networks: [front]
    restart: unless-stopped
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  # docker compose run --rm trainer retrain its2
  trainer:
    <<: *preceptor
    profiles: [train]
    build: {context: ., dockerfile: docker/Dockerfile, target: trainer}
    entrypoint: [preceptor]
    command: [--help]
    volumes: ["work:/work"]
    cpu_shares: 128  # students' decisions come first
    depends_on:
      postgres: {condition: service_healthy}

networks:
  front: {}
  stores: {internal: true}

volumes:
  postgres: {}
  prometheus: {}
  monitor: {}  # Prometheus's key
  work: {}  # the trainer's datasets and bundles
