# Fetches programs from conda-forge and Maven Central, and makes the test certificates.
# shellcheck shell=bash disable=SC2034,SC2154 # scripts/services sources this file and shares its variables.

# once DIR COMMAND...: runs `COMMAND... DIR` unless it has already succeeded; a half-made DIR is made again.
once() {
  local dir=$1
  shift
  (
    flock 8
    [[ -e $dir/.complete ]] && exit
    echo "installing $dir" >&2
    rm -rf "$dir"
    "$@" "$dir" >&2 || die "could not install $dir"
    touch "$dir/.complete"
  ) 8>"$dir.lock" || exit
}

need() { command -v "$1" >/dev/null || die "$1 is needed, and is not on the PATH"; }

conda_create() {
  need micromamba
  MAMBA_ROOT_PREFIX=$home/mamba micromamba create -q -y --override-channels -c conda-forge "$1" -p "$2"
}

# conda PACKAGE[=VERSION]: installs it, and sets $prefix to its folder.
conda() {
  prefix=$programs/${1/=/-}
  once "$prefix" conda_create "$1"
}

maven_copy() {
  need mvn
  mvn -q -B -f "$definitions/pom.xml" -P "$1" -DoutputDirectory="$2" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
}

# maven PROFILE: installs the jars of a profile in pom.xml, and sets $java to a command that runs them.
maven() {
  prefix=$programs/$1-$(cksum <"$definitions/pom.xml" | cut -d' ' -f1)
  once "$prefix" maven_copy "$1"
  # The quick compiler and the serial collector halve the start-up time, and idle at no cost. The heap is Kafka's
  # default: with a smaller one, collections stop the broker for nearly 1% of the time, and so decide every p99.
  java=(java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms1g -Xmx1g -cp "$prefix/*"
    -Djava.net.preferIPv4Stack=true -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
    -Dorg.slf4j.simpleLogger.showDateTime=true)
}

program() {
  case $1 in
  mailpit) mailpit_install ;;
  psql) postgres_install ;;
  docker-compose | actionlint | ruff | mypy) conda "$1" ;;
  *) die "unknown program '$1'" ;;
  esac
  echo "$prefix/bin/$1"
}

# new_cert NAME SUBJECT OPTION...
new_cert() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -keyout "$1.key" -out "$1.pem" -subj "/CN=$2" "${@:3}" 2>/dev/null
}

make_certs() (
  need openssl
  local leaf=(-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE)
  mkdir "$1" && cd "$1" &&
    new_cert ca "eventfan test CA" -addext keyUsage=keyCertSign,cRLSign &&
    new_cert server localhost "${leaf[@]}" -addext subjectAltName=DNS:localhost,IP:127.0.0.1 &&
    new_cert client eventfan "${leaf[@]}" -addext extendedKeyUsage=clientAuth &&
    rm ca.key && chmod 644 ./*.key
)
