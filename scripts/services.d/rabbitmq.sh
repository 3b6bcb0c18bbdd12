# RabbitMQ, in plain text and over TLS.
# shellcheck shell=bash disable=SC2034,SC2154 # scripts/services sources this file and shares its variables.

rabbitmq_install() {
  once "$certs" make_certs
  conda rabbitmq-server=4.2.5
}

rabbitmq_start() {
  cat >rabbitmq.conf <<END
listeners.tcp.1 = 127.0.0.1:$(port 5672)
listeners.ssl.1 = 127.0.0.1:$(port 5671)
ssl_options.cacertfile = $certs/ca.pem
ssl_options.certfile = $certs/server.pem
ssl_options.keyfile = $certs/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
log.console = true
log.console.level = warning
log.file = false
END
  export PATH=$prefix/bin:$PATH ERL_EPMD_ADDRESS=127.0.0.1 RABBITMQ_NODENAME=eventfan@localhost
  export RABBITMQ_CONFIG_FILE=$PWD/rabbitmq.conf RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins
  export RABBITMQ_MNESIA_BASE=$PWD/data RABBITMQ_LOG_BASE=$PWD/logs
  export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='-kernel inet_dist_use_interface {127,0,0,1}'
  # Erlang's port mapper would detach itself; started here, it ends with the server's process group.
  ERL_EPMD_PORT=$(port 5670) RABBITMQ_DIST_PORT=$(port 5673) launch 5672 sh -c 'epmd & exec rabbitmq-server'
}

rabbitmq_ready() { listening 5672 && listening 5671; }
