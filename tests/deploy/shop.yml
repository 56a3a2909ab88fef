# A service that knows nothing of Foresail, for Compose and for Swarm.
version: "3.8"
services:
  web:
    image: ${APP_IMAGE}
    restart: unless-stopped
    environment: {STARTUP_S: "1"}
    deploy:
      replicas: 2
      endpoint_mode: dnsrr  # needs no IPVS, which some kernels lack
  haproxy:
    image: ${PROXY_IMAGE}
    environment: {REPLICAS_DNS: "${REPLICAS_DNS:-web}"}
    volumes: ["${PROXY_CONFIG}:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: [{target: 8080, published: 8000, mode: host}]
    deploy:
      endpoint_mode: dnsrr
