FROM python:3.15-slim AS build
RUN python -m venv /opt/cutline
WORKDIR /src
COPY pyproject.toml README.md ./
COPY base base
COPY sketches sketches
COPY engine engine
COPY bench bench
RUN /opt/cutline/bin/pip install --no-cache-dir .

FROM python:3.15-slim
RUN useradd --create-home --uid 10001 cutline
COPY --from=build /opt/cutline /opt/cutline
# Without a URL, scores would go to an embedded server and vanish with the container.
ENV PATH=/opt/cutline/bin:$PATH CUTLINE_REDIS_URL=redis://redis:6379
USER 10001
WORKDIR /home/cutline
EXPOSE 8000
ENTRYPOINT ["cutline"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000", "--workers", "2"]
