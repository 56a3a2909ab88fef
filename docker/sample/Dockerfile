# The sample app and the load generator. Built from the root of the checkout.
ARG BASE=python:3.11-slim
FROM $BASE
COPY docker/probe /usr/local/bin/
COPY docker/sample/app.py docker/sample/load.py /sample/
WORKDIR /sample
USER 10001
HEALTHCHECK --interval=2s --start-period=1m CMD ["probe", "8000", "/health"]
CMD ["python", "app.py"]
