# The whole system on one machine, fed by a simulated network. See docs/deploy.md.
name: busyhour

x-busyhour: &busyhour
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["kernels:/var/cache/busyhour"]
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.2.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 20s
      timeout: 20s
      start_period: 60s

  feed:
    <<: *busyhour
    command: [simulate, --brokers, "kafka:19092", --topic, traffic, --partitions, "2"]

  worker:
    <<: *busyhour
    command: [run, --brokers, "kafka:19092", --topic, traffic, --listen, "0.0.0.0:9464"]
    deploy: {replicas: 2}
    stop_grace_period: 60s

  viewer:
    <<: *busyhour
    command: [serve, --brokers, "kafka:19092", --listen, "0.0.0.0:8050"]
    ports: ["127.0.0.1:8050:8050"]
    environment:
      BUSYHOUR_VIEWER__TOKEN: ${VIEWER_TOKEN:?write deploy/.env as docs/deploy.md shows}

  # In place of kafka, feed, worker and viewer: one process that follows your own Prometheus.
  standalone:
    <<: *busyhour
    profiles: [standalone]
    depends_on: {}
    command: [serve, --follow, --state, /var/lib/busyhour, --listen, "0.0.0.0:8050"]
    ports: ["127.0.0.1:8050:8050"]
    networks: {default: {aliases: [viewer]}}
    volumes: ["kernels:/var/cache/busyhour", "state:/var/lib/busyhour"]
    environment:
      BUSYHOUR_VIEWER__TOKEN: ${VIEWER_TOKEN:?write deploy/.env as docs/deploy.md shows}
      BUSYHOUR_PROMETHEUS__URL: ${SOURCE_URL:-}
      BUSYHOUR_PROMETHEUS__QUERY: ${SOURCE_QUERY:-}

  prometheus:
    image: prom/prometheus:v3.13.5
    restart: unless-stopped
    # Not published: it has no authentication, and it can read every series.
    secrets: [viewer_token]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.35.0
    restart: unless-stopped
    # Not published: it has no authentication. Grafana's Alerting pages manage its silences.
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  grafana:
    image: grafana/grafana:13.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?write deploy/.env as docs/deploy.md shows}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/network.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"

secrets:
  viewer_token: {environment: VIEWER_TOKEN}

volumes:
  alertmanager:
  kafka:
  kernels:
  state:
  prometheus:
  grafana:
