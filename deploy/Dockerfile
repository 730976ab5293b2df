# From the repository's root: docker build -f deploy/Dockerfile -t busyhour .
FROM python:3.14-slim-trixie AS build
RUN python -m venv /opt/busyhour
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY algorithms algorithms
COPY stream stream
COPY consumers consumers
COPY busyhour busyhour
RUN /opt/busyhour/bin/pip install --no-cache-dir --constraint constraints.txt ".[librdkafka,schemas]"
RUN /opt/busyhour/bin/busyhour compile --portable /opt/busyhour/kernels

FROM python:3.14-slim-trixie
COPY --from=build /opt/busyhour /opt/busyhour
RUN useradd --uid 10001 --user-group --no-log-init busyhour \
    && install --directory --owner busyhour /var/cache/busyhour /var/lib/busyhour
ENV PATH=/opt/busyhour/bin:$PATH BUSYHOUR_PRECOMPILED_DIR=/opt/busyhour/kernels
# Used only on a CPU that cannot run the precompiled kernels.
ENV NUMBA_CACHE_DIR=/var/cache/busyhour
USER 10001:10001
ENTRYPOINT ["busyhour"]
CMD ["--help"]
