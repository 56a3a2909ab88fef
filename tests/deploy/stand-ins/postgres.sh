#!/bin/bash
# Starts as root and steps down. An empty data folder is set up, with the server closed to TCP.
set -euo pipefail
if ((EUID == 0)); then
  chown postgres "$PGDATA"
  exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi
if [[ ! -s $PGDATA/PG_VERSION ]]; then
  initdb --username postgres --pwfile "$POSTGRES_PASSWORD_FILE"
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
  pg_ctl --wait --options "-c listen_addresses=''" start
  for script in /docker-entrypoint-initdb.d/*.sql; do
    psql -v ON_ERROR_STOP=1 --username postgres --no-password --no-psqlrc --file "$script"
  done
  pg_ctl --wait --mode fast stop
fi
exec "$@"
