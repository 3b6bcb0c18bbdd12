# Mailpit: takes any mail, and shows it in a web page and an API.
# shellcheck shell=bash disable=SC2034,SC2154 # scripts/services sources this file and shares its variables.

mailpit_install() { conda mailpit=1.30.1; }

mailpit_start() {
  launch 1025 "$prefix/bin/mailpit" --smtp "127.0.0.1:$(port 1025)" --listen "127.0.0.1:$(port 8025)" \
    --database mail.db --max 100000 --smtp-disable-rdns --disable-version-check
}

mailpit_ready() { answers 8025 /readyz && listening 1025; }
