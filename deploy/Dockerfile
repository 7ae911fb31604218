# From the repository's root: docker build --file deploy/Dockerfile --tag IMAGE .
#
# To skip the first stage, run `deploy/build-rootfs.sh DIR/rootfs` and add `--build-context build=DIR`.

FROM docker.io/library/rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN deploy/build-rootfs.sh /rootfs

FROM scratch
LABEL org.opencontainers.image.title="Tidemark" \
      org.opencontainers.image.description="Autoscales Apache Flink jobs from Kubernetes"
COPY --from=build /rootfs /
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/bin/tidemark"]
CMD ["run"]
