# Tidegate in front of an application. docs/compose.md is the guide.
# For your own service, change the two lines marked CHANGE.
name: tidegate

services:
  app:
    image: ${APP_IMAGE:-kennethreitz/httpbin} # CHANGE: your image
    restart: unless-stopped

  gate:
    image: ${TIDEGATE_IMAGE:-tidegate}
    build: ../..
    # Build the image if it is missing: a registry may hold another of this name.
    pull_policy: never
    environment:
      TIDEGATE_UPSTREAM: app:80 # CHANGE: your port
      # For Prometheus. It is not published.
      TIDEGATE_ADMIN: 0.0.0.0:9180
    ports:
      - ${TIDEGATE_PUBLISH:-8080}:8080
    volumes:
      - state:/var/lib/tidegate
    # This also makes the gate stop first, while the application can still answer.
    depends_on: [app]
    stop_grace_period: 30s
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    ports:
      - ${PROMETHEUS_PUBLISH:-127.0.0.1:9090}:9090
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

volumes:
  state:
  prometheus:
