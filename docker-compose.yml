# The bank example on one machine. Only Postline asks for a token, so every port is published on loopback only.
name: postline

services:
  postline:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    environment:
      KAFKA_BROKERS: kafka:19092
      REDIS_URL: redis://redis:6379
      POSTLINE_READ_TOKEN_FILE: /tokens/read
    ports: ["127.0.0.1:8420:8420"]
    volumes:
      - ./examples/bank:/program:ro
      - postline:/data
      - tokens:/tokens:ro
    depends_on:
      tokens: {condition: service_completed_successfully}
      topics: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8420/readyz')"]
      interval: 10s
      start_period: 2m
    init: true  # It reaps what a job's commands leave behind.
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 1m  # A clean stop writes a snapshot.
    restart: unless-stopped

  # Makes the read token once. Only the services that mount the volume can see it.
  tokens:
    image: python:3.11-slim
    command: [sh, -ec, "test -s /tokens/read || python -c 'import secrets; print(secrets.token_hex())' > /tokens/read"]
    volumes: ["tokens:/tokens"]

  kafka:
    image: &kafka apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 20s
      timeout: 20s
      start_period: 1m
    restart: unless-stopped

  topics:
    image: *kafka
    environment:
      REFERENCE_TOPICS: accounts rates
      EVENT_TOPICS: payments journal
    entrypoint: [sh, -ec]
    command:
      - |
        create() { /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists "$$@"; }
        for topic in $$REFERENCE_TOPICS; do create --topic "$$topic" --partitions 1 --config retention.ms=-1; done
        for topic in $$EVENT_TOPICS; do create --topic "$$topic" --partitions 2; done
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    image: redis:7.4
    command: [redis-server, --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
    restart: unless-stopped

  mosquitto:
    image: eclipse-mosquitto:2.0
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./deploy/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data
    healthcheck:
      test: [CMD, mosquitto_sub, -t, $$SYS/broker/uptime, -E, -W, "3"]
      interval: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
      - tokens:/tokens:ro
    depends_on:
      tokens: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/postline.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 1m
    restart: unless-stopped

volumes:
  postline:
  tokens:
  kafka:
  redis:
  mosquitto:
  prometheus:
  grafana:
