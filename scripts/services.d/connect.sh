# Kafka Connect with Debezium's PostgreSQL connector. Connectors are added through its REST API, and last until it stops.
# shellcheck shell=bash disable=SC2034,SC2154 # scripts/services sources this file and shares its variables.

connect_install() { maven connect; }

connect_start() {
  cat >connect.properties <<END
bootstrap.servers=127.0.0.1:$(port 9092)
listeners=http://127.0.0.1:$(port 8083)
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
offset.storage.file.filename=$PWD/offsets
plugin.discovery=service_load
END
  launch 8083 "${java[@]}" org.apache.kafka.connect.cli.ConnectStandalone connect.properties
}

connect_ready() { answers 8083 /health; }
