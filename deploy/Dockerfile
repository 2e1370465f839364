# From the top of the checkout: docker build -f deploy/Dockerfile -t postline .

FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/postline \
 && /opt/postline/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
      '/source[avro,postgres,protobuf,smtp]'

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin postline \
 && install -d -o postline -g postline -m 700 /data
COPY --from=build /opt/postline /opt/postline
ENV PATH=/opt/postline/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
VOLUME /data
ENTRYPOINT ["postline"]
CMD ["run", "/program", "--data", "/data"]
