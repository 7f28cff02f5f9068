FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/turnlog \
    && /opt/turnlog/bin/pip install --no-cache-dir --constraint requirements/dev.txt ".[all]"

FROM python:3.11-slim-bookworm
RUN useradd --create-home --uid 1000 turnlog
COPY --from=build /opt/turnlog /opt/turnlog
ENV PATH=/opt/turnlog/bin:$PATH PYTHONUNBUFFERED=1
USER turnlog
WORKDIR /home/turnlog
EXPOSE 8765
ENTRYPOINT ["turnlog"]
CMD ["--help"]
