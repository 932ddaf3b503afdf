FROM debian:bookworm-slim
WORKDIR /app
COPY settings.ini .
