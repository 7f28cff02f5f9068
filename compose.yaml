# Kafka, OpenSearch and each role of turnlog on one machine, reachable from loopback only.
#   docker compose up --build --wait
#   docker compose run --rm api keys create OWNER
name: turnlog

x-environment: &environment
  TURNLOG_KAFKA: kafka:9092
  TURNLOG_OPENSEARCH: http://opensearch:9200
  TURNLOG_HEALTH_FILE: /tmp/alive
  # Passed on from your shell where set. The API calls models too. One on this machine is at host.docker.internal.
  TURNLOG_MODEL_URL:
  TURNLOG_MODEL:
  TURNLOG_MODEL_KEY:

x-role: &role
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment: *environment
  # Your turnlog.toml, tools and documents: this folder, or the one that PROJECT names.
  working_dir: /project
  volumes: ["${PROJECT:-.}:/project:ro"]
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    kafka:
      condition: service_healthy
    opensearch:
      condition: service_healthy
  healthcheck:
    # A role touches this file every few seconds while it is healthy.
    test: [CMD-SHELL, "find /tmp/alive -newermt '30 seconds ago' | grep -q ."]
    interval: 10s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    stop_grace_period: 60s
    ports: ["127.0.0.1:19092:19092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    ulimits:
      nofile: 100000
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,OUTSIDE://:19092
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 1000
      KAFKA_CONTROLLER_QUORUM_APPEND_LINGER_MS: 1
      KAFKA_LOG_INDEX_SIZE_MAX_BYTES: 1048576
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 20s
      timeout: 20s
      start_period: 120s

  opensearch:
    image: opensearchproject/opensearch:3.5.0
    restart: unless-stopped
    stop_grace_period: 60s
    ports: ["127.0.0.1:19200:9200"]
    volumes: ["opensearch:/usr/share/opensearch/data"]
    ulimits:
      nofile: 65536
    environment:
      discovery.type: single-node
      cluster.routing.allocation.disk.threshold_enabled: "false"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      DISABLE_SECURITY_PLUGIN: "true"
      OPENSEARCH_JAVA_OPTS: -Xms1g -Xmx1g
    healthcheck:
      test: [CMD, curl, -fsS, "http://localhost:9200/_cluster/health?wait_for_status=yellow&timeout=5s"]
      interval: 10s
      timeout: 10s
      start_period: 120s

  writer:
    <<: *role
    command: [run, writer]

  projector:
    <<: *role
    command: [run, projector]

  agents:
    <<: *role
    command: [run, agents]

  api:
    <<: *role
    command: [run, api, --host, 0.0.0.0, --port, "8765"]
    ports: ["127.0.0.1:8765:8765"]
    environment:
      <<: *environment
      TURNLOG_AUTH: keys
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8765/readyz', timeout=5)"]
      interval: 10s
      timeout: 10s
      start_period: 60s

volumes:
  kafka:
  opensearch:
