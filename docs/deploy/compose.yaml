# Postgres, Kafka and a relay for local development. Its syntax is checked, but it has not been run.
#
#   docker compose -f docs/deploy/compose.yaml up
#   export DATABASE_URL=postgres://postgres:postgres@localhost/postgres KAFKA_BROKERS=localhost:9092
name: oncebox

x-oncebox: &oncebox
  build: ../..
  environment:
    DATABASE_URL: postgres://postgres:postgres@postgres/postgres
    KAFKA_BROKERS: kafka:19092

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_PASSWORD: postgres
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: pg_isready --host 127.0.0.1
      interval: 1s
      retries: 60

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      # With their defaults, a single broker has neither consumer groups nor transactions.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]

  migrate:
    <<: *oncebox
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  relay:
    <<: *oncebox
    command: [relay, --create-topics, --listen, "0.0.0.0:9464"]
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      migrate: { condition: service_completed_successfully }
      kafka: { condition: service_started }
