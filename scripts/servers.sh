# shellcheck shell=bash disable=SC2154 # cache is the caller's
# Part of scripts/test: sees that each server is given, installed or running in
# a container. test/testenv/servers starts the installed ones.

has_rabbit() { [[ ${WARDWIRE_TEST_AMQP:-} ]] || has_program rabbitmq-server; }
has_mongo() { [[ ${WARDWIRE_TEST_MONGO:-} ]] || has_program mongod; }
has_search() { [[ ${WARDWIRE_TEST_SEARCH:-}${WARDWIRE_TEST_OPENSEARCH:-} || -x $cache/search/bin/opensearch ]]; }

provide_servers() {
	if ! { has_rabbit && has_mongo && has_program mosquitto_pub; }; then
		install_from_conda servers mongodb=8.0 rabbitmq-server=4.2 mosquitto
	fi
	has_search || install_from_conda search opensearch

	if ! { has_rabbit && has_mongo && has_search; } && docker info >/dev/null 2>&1; then
		has_rabbit || start_rabbit_container || true
		has_mongo || start_mongo_container || true
		has_search || start_search_container || true
	fi

	local remedy="install micromamba, conda or Docker"
	has_rabbit || record_skipped "tests on RabbitMQ: $remedy"
	has_mongo || record_skipped "tests on MongoDB: $remedy"
	has_search || record_skipped "tests on OpenSearch: $remedy"
	if ! { has_program rabbitmq-server && has_program mongod; }; then
		record_skipped "tests that kill a server, which need rabbitmq-server and mongod installed"
	fi
}

# provide_waveform_readers sees that a Python with wfdb and pyedflib is named or installed.
provide_waveform_readers() {
	[[ -z ${WARDWIRE_TEST_WAVEFORM_PYTHON:-} ]] || return 0
	local python=$cache/waveform-readers/bin/python
	# wfdb 4.3.0 cannot be imported with pandas 3.
	[[ -x $python ]] || install_from_conda waveform-readers wfdb=4.3 pyedflib=0.1.42 'pandas<3'
	if [[ -x $python ]]; then
		export WARDWIRE_TEST_WAVEFORM_PYTHON=$python
	else
		record_skipped "independent readers of waveform exports: install micromamba or conda"
	fi
}

# install_from_conda DIRECTORY PACKAGE... does nothing if it cannot.
install_from_conda() {
	local conda
	for conda in micromamba conda; do
		if has_program $conda; then
			print_heading "installing ${*:2} in $cache/$1"
			$conda create --yes --quiet --prefix "$cache/$1" --override-channels --channel conda-forge "${@:2}" && return
		fi
	done
	return 0
}

# start_container ARGUMENT... sets $container.
start_container() {
	container=$(docker run --detach "$@") && containers+=" $container"
}

# get_published_address PORT prints the address at which $container's port is reached.
get_published_address() { docker port "$container" "$1" | head -n 1; }

wait_for_success() {
	local deadline=$((SECONDS + 180))
	until "$@" >/dev/null 2>&1; do
		((SECONDS < deadline)) || { docker logs --tail 30 "$container" && return 1; }
		sleep 1
	done
}

start_rabbit_container() {
	print_heading "starting RabbitMQ in Docker"
	local password
	password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
	start_container --publish 127.0.0.1::5672 --publish 127.0.0.1::15672 \
		--env RABBITMQ_DEFAULT_USER=wardwire-test --env "RABBITMQ_DEFAULT_PASS=$password" rabbitmq:4.2-management &&
		wait_for_success docker exec --user rabbitmq "$container" rabbitmqctl await_startup || return
	WARDWIRE_TEST_AMQP=amqp://wardwire-test:$password@$(get_published_address 5672)/
	WARDWIRE_TEST_AMQP_ADMIN=http://wardwire-test:$password@$(get_published_address 15672)
	export WARDWIRE_TEST_AMQP WARDWIRE_TEST_AMQP_ADMIN
}

start_mongo_container() {
	print_heading "starting MongoDB in Docker"
	start_container --publish 127.0.0.1::27017 mongo:8.0 --replSet wardwire &&
		wait_for_success docker exec "$container" mongosh --quiet --eval 'if (!db.hello().isWritablePrimary) { rs.initiate(); quit(1) }' || return
	# The member's own name for itself means nothing outside the container.
	WARDWIRE_TEST_MONGO="mongodb://$(get_published_address 27017)/?directConnection=true"
	export WARDWIRE_TEST_MONGO
}

start_search_container() {
	print_heading "starting OpenSearch in Docker"
	start_container --publish 127.0.0.1::9200 --env discovery.type=single-node \
		--env DISABLE_SECURITY_PLUGIN=true --env DISABLE_INSTALL_DEMO_CONFIG=true opensearchproject/opensearch:3 &&
		wait_for_success docker exec "$container" curl --fail 'localhost:9200/_cluster/health?wait_for_status=yellow' || return
	WARDWIRE_TEST_SEARCH=http://$(get_published_address 9200)
	export WARDWIRE_TEST_SEARCH
}
