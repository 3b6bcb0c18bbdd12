# PostgreSQL with logical decoding, for Debezium. The user postgres needs no password.
# shellcheck shell=bash disable=SC2034,SC2154 # scripts/services sources this file and shares its variables.

# On SIGTERM it would wait for every client to leave.
postgres_stop_signal=INT

postgres_install() { conda postgresql=18; }

postgres_start() {
  if [[ ! -e data/PG_VERSION ]]; then
    as_server "$prefix/bin/initdb" --pgdata data --username postgres --auth trust --encoding UTF8 --no-locale --no-sync
  fi
  rm -f data/postmaster.pid
  launch 5432 "$prefix/bin/postgres" -D data -h 127.0.0.1 -p "$(port 5432)" -k '' -c wal_level=logical -c fsync=off
}

postgres_ready() { logged "ready to accept connections"; }
