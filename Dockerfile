FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/wardwire ./cmd/wardwire && mkdir /out/data

FROM gcr.io/distroless/static-debian13:nonroot
COPY --from=build /out/wardwire /usr/local/bin/wardwire
# A new volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV WARDWIRE_DATA=/data WARDWIRE_HTTP=:8080 WARDWIRE_URL=https://localhost:8080
VOLUME /data
EXPOSE 8080 8443 8883
HEALTHCHECK CMD ["wardwire", "health"]
ENTRYPOINT ["wardwire"]
CMD ["serve"]
