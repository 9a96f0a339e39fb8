# Adds an MLLP port to docker-compose.yml. See docs/install.md.
#
# The port is published directly, since behind the proxy every sender would have
# the proxy's address, and WARDWIRE_MLLP_ALLOW could not tell them apart.
services:
  hl7:
    ports: ["2575:2575"]
    environment:
      WARDWIRE_MLLP: ":2575"
