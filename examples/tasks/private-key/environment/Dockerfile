FROM debian:bookworm-slim
WORKDIR /app
COPY deploy.key .
