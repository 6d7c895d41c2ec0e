services:
  aerospike:
    image: aerospike/aerospike-server:8.1.2.4
    command: ["--config-file", "/etc/langgraph/aerospike.conf"]
    ports:
      - "127.0.0.1:3000:3000"
    volumes:
      - ./docker/aerospike.conf:/etc/langgraph/aerospike.conf:ro
      - data:/opt/aerospike/data
      # Index definitions.
      - metadata:/opt/aerospike/smd
    # A stop flushes the last second of writes, and a kill loses it.
    stop_grace_period: 60s
    healthcheck:
      test: ["CMD-SHELL", "asinfo -v cluster-stable: | grep -Eq '^[0-9A-F]+$$'"]
      interval: 2s
      timeout: 5s
      retries: 60

volumes:
  data:
  metadata:
