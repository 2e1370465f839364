# From the top of the checkout: docker build -f deploy/Dockerfile -t postline .

FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/postline \
 && /opt/postline/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
      '/source[avro,postgres,protobuf,smtp]'

FROM python:3.11-slim
RUN groupadd --gid 10001 postline \
 && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin postline \
 && install -d -o postline -g postline -m 700 /data
COPY --from=build /opt/postline /opt/postline
# It refuses to listen there until it is given a token.
ENV PATH=/opt/postline/bin:$PATH PYTHONUNBUFFERED=1 POSTLINE_DATA=/data POSTLINE_LISTEN=0.0.0.0:8420
USER 10001:10001
VOLUME /data
EXPOSE 8420
ENTRYPOINT ["postline"]
CMD ["run", "/program"]
