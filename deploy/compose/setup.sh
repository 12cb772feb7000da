# Make the database's password, once, and a fresh certificate for the names given.
# The daemons generate their other secrets themselves, in the data_dir that they share.
set -eu
umask 077

authority=/var/lib/ecluse-authority
data=/var/lib/ecluse
shared=/var/lib/ecluse-shared

if [ ! -s $shared/database-password ]; then
    python -c 'import secrets; print(secrets.token_hex(32))' > $shared/database-password
fi
chmod 640 $shared/database-password
echo "*:*:*:ecluse:$(cat $shared/database-password)" > $data/pgpass

ecluse certs --dir $authority --name host "$@" > /dev/null
install -m 600 $authority/host.pem $authority/host.key $data
install -m 644 $authority/ca.pem $shared
