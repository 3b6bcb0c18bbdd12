# The sample story on real servers, with a stand-in for Apiman. Ports are open to this machine only.
#   docker compose up                       then approve the request by the link in Priya's mail
#   docker compose --profile debezium up    adds PostgreSQL with Apiman's outbox table, and Kafka Connect
# Mail is at http://localhost:8025, Kibana at :5601, and the console at :8080/#token=token-for-trying-it-out
name: eventfan

x-eventfan: &eventfan
  build: .
  init: true
  environment:
    KAFKA_BROKERS: kafka:19092
    STORE_URL: http://elasticsearch:9200
    SMTP_URL: smtp://mailpit:1025
    RULES_URL: http://apiman:8090/rules
    APIMAN_URL: http://apiman:8090/apiman
    APIMAN_TOKEN_URL: http://apiman:8090/token
    APIMAN_CLIENT_SECRET: any-secret-will-do
    APIMAN_PASSWORD: any-password-will-do
    LISTEN: 0.0.0.0:8080
    PUBLIC_URL: http://localhost:8080
    EVENTFAN_TOKEN: ${EVENTFAN_TOKEN:-token-for-trying-it-out}
  volumes:
    - ./config/apiman.toml:/etc/eventfan/eventfan.toml:ro
    - ./config/apiman.jsonl:/etc/eventfan/story.jsonl:ro
    - ./templates:/etc/eventfan/templates:ro

x-kafka: &kafka
  image: apache/kafka:4.3.1

services:
  eventfan:
    <<: *eventfan
    command: run
    ports: ["127.0.0.1:8080:8080"]
    stop_grace_period: 40s
    depends_on:
      topic: { condition: service_completed_successfully }
      elasticsearch: { condition: service_healthy }
      mailpit: { condition: service_started }
      apiman: { condition: service_started }

  apiman:
    <<: *eventfan
    command: dev --stand-ins 0.0.0.0:8090

  # The sample's signup and requests. The decisions are left to the rules service, and to you.
  story:
    <<: *eventfan
    entrypoint: [sh, -c]
    command: ["grep -E 'AccountSignupEvent|ContractCreatedEvent' story.jsonl | eventfan send"]
    depends_on:
      topic: { condition: service_completed_successfully }

  kafka:
    <<: *kafka
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: DOCKER
      KAFKA_LISTENERS: HOST://:9092,DOCKER://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,DOCKER://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,DOCKER:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server localhost:9092
      start_period: 60s

  # eventfan never creates its input topics.
  topic:
    <<: *kafka
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic apiman.events --partitions 1
    depends_on:
      kafka: { condition: service_healthy }

  elasticsearch:
    image: elasticsearch:9.1.5
    ports: ["127.0.0.1:9200:9200"]
    environment:
      discovery.type: single-node
      xpack.security.enabled: "false"
      ES_JAVA_OPTS: -Xms1g -Xmx1g
    healthcheck:
      test: curl -fs localhost:9200/_cluster/health?wait_for_status=yellow
      start_period: 120s

  kibana:
    image: kibana:9.1.5
    ports: ["127.0.0.1:5601:5601"]
    environment:
      ELASTICSEARCH_HOSTS: http://elasticsearch:9200
    depends_on:
      elasticsearch: { condition: service_healthy }

  mailpit:
    image: axllent/mailpit:v1.30
    ports: ["127.0.0.1:8025:8025"]

  postgres:
    profiles: [debezium]
    image: postgres:18
    command: postgres -c wal_level=logical
    environment:
      POSTGRES_DB: apiman
      POSTGRES_USER: apiman
      POSTGRES_PASSWORD: apiman
    volumes:
      - ./config/debezium-outbox.sql:/docker-entrypoint-initdb.d/outbox.sql:ro
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username apiman
      start_period: 60s

  connect:
    profiles: [debezium]
    image: quay.io/debezium/connect:3.6
    environment:
      BOOTSTRAP_SERVERS: kafka:19092
      GROUP_ID: connect
      CONFIG_STORAGE_TOPIC: connect.configs
      OFFSET_STORAGE_TOPIC: connect.offsets
      STATUS_STORAGE_TOPIC: connect.status
    depends_on:
      topic: { condition: service_completed_successfully }

  connector:
    profiles: [debezium]
    image: curlimages/curl:8.16.0
    command: >-
      --fail-with-body --retry 60 --retry-delay 2 --retry-all-errors --request PUT
      --json @/debezium.json http://connect:8083/connectors/apiman/config
    volumes:
      - ./config/debezium.json:/debezium.json:ro
    depends_on:
      connect: { condition: service_started }
      postgres: { condition: service_healthy }
