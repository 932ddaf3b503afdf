FROM buildpack-deps:bookworm-scm
WORKDIR /app
COPY files /app
