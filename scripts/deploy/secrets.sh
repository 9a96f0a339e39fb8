#!/bin/sh
# secrets.sh DIR makes the secrets of docker-compose.yml, and keeps any it finds.
set -eu
deploy=$(cd "$(dirname "$0")" && pwd)
cd "$1"

# The users in the images. MongoDB's and RabbitMQ's have the same number.
servers=999 proxy=99 wardwire=65532

# put FILE OWNER writes standard input to a file that only its owner can read.
put() {
	rm -f .new
	(umask 377 && cat >.new)
	[ "$(id -u)" != 0 ] || chown "$2" .new
	sync .new
	mv -f .new "$1"
}

# random FILE OWNER
random() {
	if [ ! -s "$1" ]; then
		secret=$(openssl rand -hex 32)
		printf %s "$secret" | put "$1" "$2"
	fi
}

random mongo.key $servers
random mongo-root.password 0
random mongo.password 0
random rabbitmq.password 0

put rabbitmq.conf $servers <<END
default_user = wardwire
default_pass = $(cat rabbitmq.password)
disk_free_limit.absolute = 2GB
net_ticktime = 5
raft.adaptive_failure_detector.poll_interval = 1000
END
put amqp.url $wardwire <<END
amqp://wardwire:$(cat rabbitmq.password)@rabbitmq:5672/
END
put mongo.url $wardwire <<END
mongodb://wardwire:$(cat mongo.password)@mongo1:27017,mongo2:27017,mongo3:27017/wardwire?replicaSet=rs0
END

# HAProxy offers the hospital's certificate, if there is one, for the names in it.
mkdir -p web
if [ ! -s web/localhost.pem ]; then
	key=$(openssl ecparam -name prime256v1 -genkey -noout)
	echo "$key" | openssl req -new -x509 -sha256 -key /dev/stdin -days 3650 -subj /CN=localhost -out web.crt \
		-addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE
	{ cat web.crt && echo "$key"; } | put web/localhost.pem $proxy
fi
rm -f web/hospital.pem
[ ! -f "$deploy/web.pem" ] || put web/hospital.pem $proxy <"$deploy/web.pem"
