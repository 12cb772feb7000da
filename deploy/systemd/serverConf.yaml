# One of two hosts behind a NAT, each running statd and an mta. The other differs only in `address`.
# Its secrets are files in data_dir: see docs/deployment.md.
data_dir: /var/lib/ecluse
database: postgresql://ecluse@db.example.com/ecluse?passfile=/var/lib/ecluse/pgpass&sslmode=verify-full&sslrootcert=/etc/ecluse/ca.pem

tls: {cert_file: host.pem, key_file: host.key, ca_file: ca.pem}

statd:
  listen: 0.0.0.0:7777
  metrics: 0.0.0.0:9777

mta:
  stat_servers: [host-a.example.com:7777, host-b.example.com:7777]
  http: 0.0.0.0:8025
  submission: 0.0.0.0:2587

routes:
  default:
    ips:
      - {address: 10.0.0.5, public_id: 203.0.113.7, helo: mail1.example.com}
