# docs/install.md says how to run the image.
FROM golang:1.27-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends npm
WORKDIR /src
COPY . .
RUN make shipped-scripts install DESTDIR=/out

FROM debian:trixie-slim
RUN apt-get update \
	&& apt-get install -y --no-install-recommends btrfs-progs ca-certificates debian-archive-keyring mmdebstrap tini \
	&& rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ /
ENV AMBERBOX_LISTEN=0.0.0.0:7340
EXPOSE 7340
VOLUME /var/lib/amberbox
# gVisor's processes leave their parents, so something must reap them.
ENTRYPOINT ["tini", "--", "amberbox"]
CMD ["serve"]
