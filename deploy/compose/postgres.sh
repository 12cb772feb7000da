# Run PostgreSQL with the options given, after creating its cluster the first time.
# The image's own entry point would make Écluse's role a superuser.
set -eu

if [ ! -d "$PGDATA" ]; then
    draft=$PGDATA.new  # So that half a cluster is never taken for a whole one.
    password=$(cat /var/lib/ecluse-shared/database-password)
    rm -rf "$draft"
    initdb --pgdata="$draft" --auth=peer --auth-host=reject --encoding=UTF8 --locale=C --data-checksums
    printf '%s\n' 'local all all peer' 'host ecluse ecluse all scram-sha-256' > "$draft/pg_hba.conf"
    postgres --single -D "$draft" --exit_on_error=on --log_min_error_statement=panic postgres > /dev/null <<SQL
CREATE ROLE ecluse LOGIN PASSWORD '$password'
CREATE DATABASE ecluse OWNER ecluse
SQL
    mv "$draft" "$PGDATA"
fi
exec postgres "$@"
