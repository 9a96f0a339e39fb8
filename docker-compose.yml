# Wardwire on RabbitMQ and MongoDB, on one host. See docs/install.md.
#
#   docker compose up --detach --wait
#   docker compose run --rm --no-deps admin user link
#
# Further WARDWIRE_ settings go in a file named .env, beside this one.
name: wardwire

x-program: &program
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data", "secrets:/secrets:ro"]

x-settings: &settings
  WARDWIRE_DATA: /data
  WARDWIRE_AMQP: file:/secrets/amqp.url
  WARDWIRE_MONGO: file:/secrets/mongo.url
  WARDWIRE_HTTP: ":8080"
  WARDWIRE_MQTT: ":8883"
  WARDWIRE_HTTPS: ":8443"
  WARDWIRE_PROXY: "true"
  WARDWIRE_URL: http://127.0.0.1:8080

x-role: &role
  <<: *program
  env_file: [{path: .env, required: false}]
  environment: *settings
  restart: unless-stopped
  stop_grace_period: 30s
  networks: [back]
  ulimits: {nofile: 200000}
  depends_on:
    rabbitmq: {condition: service_healthy}
    mongo-setup: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, wardwire, health]
    interval: 5s
    timeout: 6s
    start_period: 2m

# A client shares the proxy's network, and so sees the site as this host does.
x-client: &client
  <<: *program
  network_mode: service:proxy
  environment:
    WARDWIRE_DATA: /data
    WARDWIRE_URL: https://localhost:8080
    WARDWIRE_HUB: localhost:8883
    SSL_CERT_FILE: /secrets/web.crt
  depends_on:
    proxy: {condition: service_healthy}
  healthcheck: {disable: true}

x-mongo: &mongo
  image: mongo:8.0 # It refuses to start on Linux 6.19 to 7.0.13: see docs/install.md.
  command:
    - mongod
    - --replSet=rs0
    - --bind_ip_all
    - --keyFile=/secrets/mongo.key
    - --wiredTigerCacheSizeGB=${MONGO_CACHE_GB:-1}
    # How long a process that dies inside a transaction keeps its records locked.
    - --setParameter=transactionLifetimeLimitSeconds=20
  restart: unless-stopped
  stop_grace_period: 1m
  networks: [back]
  depends_on:
    secrets: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/27017"]
    interval: 5s
    start_period: 2m

services:
  hub: {<<: *role, command: [serve, --roles=hub], networks: [front, back]}
  api: {<<: *role, command: [serve, --roles=api], networks: [front, back]}
  writer: {<<: *role, command: [serve, --roles=writer]}
  monitor: {<<: *role, command: [serve, --roles=monitor]}
  lookup: {<<: *role, command: [serve, --roles=lookup], networks: [back, search]}
  hl7: {<<: *role, command: [serve, --roles=hl7]}

  admin: {<<: *client, profiles: [admin], command: [health]}
  demo: {<<: *client, profiles: [demo], command: [sim, --beds=12, --history=2h]}

  proxy:
    image: haproxy:3.2-alpine
    command: [haproxy, -f, /deploy/haproxy.cfg]
    restart: unless-stopped
    # The image's own signal would wait for every device to hang up.
    stop_signal: SIGTERM
    networks: [front]
    ports: ["8080:8080", "8443:8443", "8883:8883"]
    ulimits: {nofile: 200000}
    volumes: ["./scripts/deploy/haproxy.cfg:/deploy/haproxy.cfg:ro", "secrets:/secrets:ro"]
    depends_on:
      hub: {condition: service_healthy}
      api: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8404/readyz"]
      interval: 5s
      start_period: 1m

  secrets:
    image: mongo:8.0 # for its shell and openssl
    entrypoint: [sh, /deploy/secrets.sh, /secrets]
    network_mode: none
    volumes: ["./scripts/deploy:/deploy:ro", "secrets:/secrets"]

  rabbitmq:
    image: rabbitmq:4.3
    hostname: rabbitmq # its data is filed under this name
    user: rabbitmq # or a health check that comes first makes its cookie as root
    environment:
      RABBITMQ_CONFIG_FILE: /secrets/rabbitmq.conf
    restart: unless-stopped
    stop_grace_period: 1m
    networks: [back]
    volumes: ["rabbitmq:/var/lib/rabbitmq", "secrets:/secrets:ro"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 2m

  mongo1: {<<: *mongo, volumes: ["mongo1:/data/db", "secrets:/secrets:ro"]}
  mongo2: {<<: *mongo, volumes: ["mongo2:/data/db", "secrets:/secrets:ro"]}
  mongo3: {<<: *mongo, volumes: ["mongo3:/data/db", "secrets:/secrets:ro"]}

  mongo-setup:
    image: mongo:8.0
    entrypoint: [mongosh, --quiet, --file, /deploy/mongo.js]
    environment:
      MEMBERS: mongo1:27017,mongo2:27017,mongo3:27017
      SECRETS: /secrets
    # Until it has a user, MongoDB can be set up from its own loopback alone.
    network_mode: service:mongo1
    volumes: ["./scripts/deploy/mongo.js:/deploy/mongo.js:ro", "secrets:/secrets:ro"]
    depends_on:
      mongo1: {condition: service_healthy}
      mongo2: {condition: service_healthy}
      mongo3: {condition: service_healthy}

  # It asks for no password, so only the lookup role can reach it.
  search:
    image: opensearchproject/opensearch:3
    profiles: [search]
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
    restart: unless-stopped
    networks: [search]
    volumes: ["search:/usr/share/opensearch/data"]
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:9200/_cluster/health"]
      interval: 10s
      start_period: 3m

networks:
  front:
  back:
  search: {internal: true}

volumes:
  data:
  secrets:
  rabbitmq:
  mongo1:
  mongo2:
  mongo3:
  search:
