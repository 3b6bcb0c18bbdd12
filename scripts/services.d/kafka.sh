# Apache Kafka in KRaft mode, with a listener for each way of logging in: a node of its own, or one more broker.
# shellcheck shell=bash disable=SC2034,SC2154 # scripts/services sources this file and shares its variables.

kafka_install() {
  once "$certs" make_certs
  maven kafka
}

kafka_start() {
  local security=org.apache.kafka.common.security password=eventfan-secret clients
  clients=PLAINTEXT://127.0.0.1:$(port 9092),SSL://127.0.0.1:$(port 9093)
  clients+=,MTLS://127.0.0.1:$(port 9094),SASL://127.0.0.1:$(port 9095)
  # A new cluster id each time, as with a real cluster that is built again.
  local roles=broker,controller node=1 controller_port listeners cluster_id
  controller_port=$(port 9096)
  listeners=$clients,CONTROLLER://127.0.0.1:$controller_port
  cluster_id=e$(openssl rand -hex 10)A
  if [[ -n ${EVENTFAN_KAFKA_JOINS:-} ]]; then
    roles=broker node=$offset controller_port=$((9096 + EVENTFAN_KAFKA_JOINS)) listeners=$clients
    cluster_id=$(sed -n 's/^cluster.id=//p' "$home/instances/$EVENTFAN_KAFKA_JOINS/kafka/data/meta.properties")
  fi
  cat "$certs/server.key" "$certs/server.pem" >keystore.pem
  cat >server.properties <<END
process.roles=$roles
node.id=$node
log.dirs=$PWD/data
controller.quorum.voters=1@127.0.0.1:$controller_port
controller.listener.names=CONTROLLER
listeners=$listeners
advertised.listeners=$clients
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,MTLS:SSL,SASL:SASL_SSL,CONTROLLER:PLAINTEXT

ssl.keystore.type=PEM
ssl.keystore.location=$PWD/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=$certs/ca.pem
listener.name.mtls.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_eventfan="$password";
listener.name.sasl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.sasl.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required \
  unsecuredLoginStringClaim_sub="broker";

auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
offsets.topic.num.partitions=2
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
num.network.threads=2
num.io.threads=4
log.cleaner.dedupe.buffer.size=16777216
${EVENTFAN_SETTINGS:-}
END
  if [[ ! -e data/meta.properties ]]; then
    as_server "${java[@]}" kafka.tools.StorageTool format --config server.properties \
      --cluster-id "$cluster_id" \
      --add-scram "SCRAM-SHA-256=[name=eventfan,password=$password]" \
      --add-scram "SCRAM-SHA-512=[name=eventfan,password=$password]"
  fi
  launch 9092 "${java[@]}" -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info kafka.Kafka server.properties
}

kafka_ready() { logged "Kafka Server started"; }
