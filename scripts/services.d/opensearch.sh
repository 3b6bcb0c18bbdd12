# OpenSearch: one node, with no TLS or login.
# shellcheck shell=bash disable=SC2034,SC2154 # scripts/services sources this file and shares its variables.

opensearch_install() {
  conda opensearch=3.5.0
  mkdir -p "$prefix/libexec/opensearch/"{plugins,extensions}
}

opensearch_start() {
  local distribution=$prefix/libexec/opensearch
  mkdir -p config tmp
  cp "$distribution/config/log4j2.properties" config
  # The raised thresholds keep the optimising compiler for code that is hot under load, not at start-up.
  cat >config/jvm.options <<'END'
-Xms2g
-Xmx2g
-XX:+UseSerialGC
-XX:-AlwaysPreTouch
-XX:Tier4InvocationThreshold=50000
-XX:Tier4CompileThreshold=150000
-XX:Tier4BackEdgeThreshold=400000
-Djava.io.tmpdir=${OPENSEARCH_TMPDIR}
--add-modules=jdk.incubator.vector
--add-opens=java.base/java.nio=ALL-UNNAMED
-javaagent:agent/opensearch-agent.jar
END
  cat >config/opensearch.yml <<END
discovery.type: single-node
network.host: 127.0.0.1
http.port: $(port 9200)
transport.port: $(port 9210)
path.data: $PWD/data
path.logs: $PWD/logs
cluster.routing.allocation.disk.threshold_enabled: false
cluster.max_shards_per_node: 10000
# The serial collector fills the heap before it works, which this breaker would take for a shortage.
indices.breaker.total.use_real_memory: false
${EVENTFAN_SETTINGS:-}
END
  export OPENSEARCH_JAVA_HOME=$prefix/lib/jvm OPENSEARCH_PATH_CONF=$PWD/config OPENSEARCH_TMPDIR=$PWD/tmp
  launch 9200 "$distribution/bin/opensearch"
}

opensearch_ready() { answers 9200 "/_cluster/health?wait_for_status=yellow&timeout=5s"; }
