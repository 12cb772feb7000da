FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/ecluse \
    && /opt/ecluse/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
# A new volume takes the owner and mode of the folder that it covers, so no container needs root.
RUN groupadd --gid 10001 ecluse \
    && useradd --uid 10001 --gid ecluse --no-create-home --home-dir /var/lib/ecluse ecluse \
    && install -d -o ecluse -g ecluse -m 700 /var/lib/ecluse /var/lib/ecluse-authority \
    && install -d -o ecluse -g ecluse -m 755 /var/lib/ecluse-shared
COPY --from=build /opt/ecluse /opt/ecluse
ENV PATH=/opt/ecluse/bin:$PATH
USER 10001:10001
CMD ["ecluse", "--help"]
