name: cutline

x-keys: &keys
  CUTLINE_WRITE_KEY: ${CUTLINE_WRITE_KEY:?set it to a secret, in the environment or in .env}
  # The API needs one of these two.
  CUTLINE_READ_KEY: ${CUTLINE_READ_KEY:-}
  CUTLINE_ADMIN_KEY: ${CUTLINE_ADMIN_KEY:-}
  CUTLINE_TOKEN_SECRET: ${CUTLINE_TOKEN_SECRET:-}
  CUTLINE_PUBLIC: ${CUTLINE_PUBLIC:-}

services:
  redis: &redis
    # The image's entry point loads its modules, t-digest and count-min among them.
    image: redis:8
    # A crash inside a write leaves the append-only file torn. Redis would cut it in the middle of that
    # write, and apply the half at a later start. So Redis is told not to, and the whole write is cut off
    # here first. If a finished transaction follows the damage, the file is left for a person to look at.
    entrypoint:
      - sh
      - -c
      - |
        manifest=/data/appendonlydir/appendonly.aof.manifest
        if [ -f "$$manifest" ]; then
          log="/data/appendonlydir/$$(grep ' type i' "$$manifest" | tail -n 1 | cut -d ' ' -f 2)"
          if ! report=$$(redis-check-aof "$$log"); then
            sound=$$(echo "$$report" | sed -n 's/.*ok_up_to=\([0-9]*\).*/\1/p')
            tail -c "+$$((sound + 1))" "$$log" | sed '$$d' | grep -aq '^EXEC' || echo y | redis-check-aof --fix "$$log"
          fi
        fi
        exec docker-entrypoint.sh "$$@"
      - entrypoint
    command:
      - redis-server
      - --dir
      - /data
      - --save
      - 3600 1 300 100 60 10000
      - --appendonly
      - "yes"
      - --appendfsync
      - everysec
      - --aof-load-truncated
      - "no"
      - --maxmemory-policy
      - noeviction
    volumes:
      - data:/data
    networks: [storage]
    healthcheck:
      # With -e, an error reply fails the check, such as the one given while the data loads.
      test: [CMD, redis-cli, -e, PING]
      interval: 5s
      timeout: 3s
      retries: 3
      start_period: 5m
    stop_grace_period: 1m
    restart: unless-stopped

  api: &api
    build: .
    environment:
      <<: *keys
      CUTLINE_REDIS_URL: redis://redis:6379
      CUTLINE_REGION: east
    ports:
      - 127.0.0.1:${CUTLINE_PORT:-8000}:8000
    networks: [default, storage]
    depends_on:
      redis:
        condition: service_healthy
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from http.client import HTTPConnection as C; c = C('127.0.0.1:8000'); c.request('GET', '/readyz'); assert c.getresponse().status == 200
      interval: 5s
      timeout: 5s
      retries: 3
      start_period: 30s
    stop_grace_period: 30s
    restart: unless-stopped

  # A second region, on the same host, to try regions with.
  redis-west:
    <<: *redis
    profiles: [regions]
    volumes:
      - data-west:/data

  api-west:
    <<: *api
    profiles: [regions]
    environment:
      <<: *keys
      CUTLINE_REDIS_URL: redis://redis-west:6379
      CUTLINE_REGION: west
    ports:
      - 127.0.0.1:${CUTLINE_WEST_PORT:-8001}:8000
    depends_on:
      redis-west:
        condition: service_healthy

  relay:
    profiles: [regions]
    build: .
    command: [relay, --region, "east=redis://redis:6379", --region, "west=redis://redis-west:6379"]
    networks: [storage]
    restart: unless-stopped

  locust:
    profiles: [load]
    image: locustio/locust:2.49.0
    command: [-f, /mnt/locustfile.py, --host, "http://api:8000"]
    environment: *keys
    volumes:
      - ./bench/cutline_bench/web/locustfile.py:/mnt/locustfile.py:ro
    ports:
      - 127.0.0.1:8089:8089
    depends_on:
      api:
        condition: service_healthy

networks:
  # Redis has no password. Only the API and the relay share this network, and it has no route out.
  storage:
    internal: true

volumes:
  data:
  data-west:
